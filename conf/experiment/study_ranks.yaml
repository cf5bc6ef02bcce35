# @package _global_
# Figure 2 of the Diversity paper. Add space=dense for its second row.
defaults:
  - divs_pnas
  - override /method: ranks
  - _self_
pnas: {proxy_epochs: 600}
search: {learning_rate: 0.025}
retrain: {epochs: 0}
