# @package _global_
# Table 6 of the Shapley-NAS supplement, in a graph space small enough to enumerate. It sweeps over conf/row.
defaults:
  - shapley_gnn
  - _self_
space:
  blocks: 1
  operations: [none, skip_connect, linear, gcn, gat, sage]
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      row: darts,exact,sampled,exact_momentum,sampled_momentum
