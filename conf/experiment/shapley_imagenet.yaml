# @package _global_
# Shapley-NAS on ImageNet: 10 % of each class trains the supernet and 2.5 % scores it.
defaults:
  - retrain_imagenet
  - override /method: shapley
  - _self_
trainer: {max_epochs: 50}
search: {learning_rate: 0.5, ramp_epochs: 5, subsample: 0.125, valid_fraction: 0.2}
