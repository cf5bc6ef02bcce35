# @package _global_
# The default search against random search at equal cost and a ResNet of the same size.
defaults:
  - quickstart
  - override /method: compare
  - _self_
