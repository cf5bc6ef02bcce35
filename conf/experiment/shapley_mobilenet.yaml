# @package _global_
# Shapley-NAS in ProxylessNAS's space. The operations give way to the budget, and the widths stay.
defaults:
  - shapley_imagenet
  - override /space: mobilenet
  - _self_
budget: {macs: 470M, cut: operations}
retrain: {channels: null, cells: null, auxiliary_weight: 0.0}
