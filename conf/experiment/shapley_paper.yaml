# @package _global_
# Shapley-NAS on CIFAR-10 with the paper's own supernet, training and estimator.
defaults:
  - retrain_cifar
  - override /method: shapley
  - _self_
data: {batch_size: 256}
trainer: {max_epochs: 50}
search: {learning_rate: 0.1}
shapley: {permutations: 10, batch_size: 1024, sampling: independent, smoothing: 0.0, reach: 1.0, pooling: false, renormalise: false, masking: 0.0}
retrain: {batch_size: "${lnas.min:96,${data.batch_size}}"}
