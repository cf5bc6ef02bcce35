# @package _global_
# Shapley-NAS on CIFAR-10, from search to final training. docs/departures.md has the paper's own sampling.
defaults:
  - retrain_cifar
  - override /method: shapley
  - _self_
data: {batch_size: 256}
trainer: {max_epochs: 50}
search: {learning_rate: 0.1}
retrain: {batch_size: "${lnas.min:96,${data.batch_size}}"}
