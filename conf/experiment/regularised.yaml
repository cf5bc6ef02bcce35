# @package _global_
# Regularised evolution, with the budget and training of divs_evolution.
defaults:
  - divs_evolution
  - override /method: regularised
  - _self_
