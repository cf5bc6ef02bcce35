# @package _global_
# Shapley-NAS in the NAS-Bench-201 space. With evaluator.path, the result also gives the cell's benchmark figures.
defaults:
  - override /data: cifar10
  - override /space: nb201
data: {batch_size: 256}
retrain: {epochs: 200, channels: null, cells: null, optimizer: nesterov, learning_rate: 0.1, weight_decay: 5.0e-4, clip: 0.0, valid_fraction: 0.0}
