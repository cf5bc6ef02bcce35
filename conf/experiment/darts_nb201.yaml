# @package _global_
# First-order DARTS at the cost of shapley_nb201, with the same screen. Its α steps double the cost of an epoch.
defaults:
  - shapley_nb201
  - override /method: darts
  - _self_
trainer: {max_epochs: 13}
