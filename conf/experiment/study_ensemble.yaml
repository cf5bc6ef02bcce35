# @package _global_
# The Diversity paper's vote of the top five against the diverse five.
defaults:
  - divs_pnas
  - override /method: ensemble
  - _self_
