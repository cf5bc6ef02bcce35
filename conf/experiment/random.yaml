# @package _global_
# Random search, with the budget and training of divs_evolution.
defaults:
  - divs_evolution
  - override /method: random
  - _self_
