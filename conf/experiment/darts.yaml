# @package _global_
# First-order DARTS on CIFAR-10.
defaults:
  - retrain_cifar
  - override /method: darts
  - _self_
data: {batch_size: 64}
trainer: {max_epochs: 50}
search: {learning_rate: 0.025, final_learning_rate: 0.001}
retrain: {batch_size: "${lnas.min:96,${data.batch_size}}"}
