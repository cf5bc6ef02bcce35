# @package _global_
# PNAS's mobile setting, N = 3 and F = 54, with the ImageNet recipe of DARTS.
defaults:
  - retrain_imagenet
  - override /space: pnas
  - _self_
architecture: pnasnet5
retrain: {channels: 54, cells: 9}
