# @package _global_
# Evolution with a surrogate and diverse selection. Candidates get NAS-Bench-201's 12-epoch training, or are looked up.
defaults:
  - override /data: cifar10
  - override /space: nb201
  - override /method: divs_evolution
data: {batch_size: 256}
evaluator: {queries: 50}
pnas: {proxy_epochs: 12}
search: {optimizer: nesterov, learning_rate: 0.1, weight_decay: 5.0e-4, valid_fraction: 0.1}
retrain: {epochs: 200, channels: null, cells: null, optimizer: nesterov, learning_rate: 0.1, weight_decay: 5.0e-4, valid_fraction: 0.0}
