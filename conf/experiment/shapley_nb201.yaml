# @package _global_
# Shapley-NAS in the NAS-Bench-201 space, on a proxy that a CPU searches in minutes. docs/results.md gives the reasons.
# With evaluator.path, the result also has the cell's benchmark figures. Retraining is the benchmark's own.
defaults:
  - override /data: cifar10
  - override /space: nb201
space: {channels: 8, cells: 3}
trainer: {max_epochs: 24, limit_train_batches: 350}
search: {optimizer: nesterov, learning_rate: 0.1, valid_fraction: 0.1, image_size: 16}
shapley: {warmup_epochs: "${lnas.share:${trainer.max_epochs},0.67}", permutations: 48, masking: 0.4, smoothing: 0.25, reach: 1.0, pooling: false, renormalise: false}
screen: {size: 25}  # Every cell that is one edge from the supernet's choice.
retrain:
  epochs: 200
  channels: null
  cells: null
  batch_size: 256
  optimizer: nesterov
  learning_rate: 0.1
  weight_decay: 5.0e-4
  clip: 0.0
  valid_fraction: 0.0
