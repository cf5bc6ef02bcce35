# @package _global_
# With 140 labelled nodes, PPI's network would only overfit.
space: {dropout: 0.6}
search: {optimizer: adam, learning_rate: 0.01, weight_decay: 5.0e-3}
shapley: {warmup_epochs: null, permutations: 6}
retrain: {epochs: 200, channels: 64, cells: 1, learning_rate: 0.01, weight_decay: 5.0e-3}
