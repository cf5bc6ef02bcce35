# @package _global_
# Figures 3 to 5 and Table II of the Diversity paper.
defaults:
  - divs_pnas
  - override /method: diversity
  - _self_
pnas: {beam: 64}
diversity: {probability: 0.5}
retrain: {epochs: 0}
