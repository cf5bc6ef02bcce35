# @package _global_
# The final training of DARTS and Shapley-NAS on CIFAR-10. It needs architecture=.
defaults:
  - override /data: cifar10
  - override /method: retrain
data: {batch_size: 96}
retrain:
  epochs: 600
  channels: null
  cells: null
  learning_rate: 0.025
  auxiliary_weight: 0.4
  drop_path: 0.3
  cutout: 0.5
  valid_fraction: 0.0
