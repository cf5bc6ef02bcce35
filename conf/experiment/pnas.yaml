# @package _global_
# PNAS: the top M in place of the diverse M-best.
defaults:
  - divs_pnas
  - _self_
diversity: {delta: 0.0}
