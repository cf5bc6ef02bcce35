# @package _global_
# The final training of DARTS and Shapley-NAS on ImageNet. It needs architecture=.
defaults:
  - override /data: imagenet
  - override /method: retrain
data: {batch_size: 1024}
retrain:
  epochs: 250
  channels: 48
  cells: 14
  learning_rate: 0.5
  schedule: linear
  ramp_epochs: 5
  weight_decay: 3.0e-5
  label_smoothing: 0.1
  auxiliary_weight: 0.4
  jitter: 0.4
  valid_fraction: 0.0
