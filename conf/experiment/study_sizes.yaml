# @package _global_
# Tables III and IV of the Diversity paper.
defaults:
  - divs_pnas
  - override /method: sizes
  - _self_
