# @package _global_
# Shapley-NAS in the graph cell space, with the settings of SGAS for PPI. conf/tuning adapts them to Cora.
defaults:
  - override /data: ppi
  - override /space: gnn
trainer: {max_epochs: 50}
search: {learning_rate: 0.005}
shapley: {permutations: 10, batch_size: 6, smoothing: 0.25, reach: 1.0, pooling: false, renormalise: false}
retrain: {epochs: 2000, channels: null, cells: null, optimizer: adam, learning_rate: 0.002, weight_decay: 0.0, drop_path: 0.2, keep_best: true}
