# @package _global_
# With 140 labelled nodes, PPI's network would only overfit.
space: {dropout: 0.2, input_dropout: 0.85}
trainer: {max_epochs: 70}
search: {optimizer: adam, learning_rate: 0.02, weight_decay: 5.0e-3, label_smoothing: 0.2}
shapley: {warmup_epochs: "${lnas.share:${trainer.max_epochs},0.92}", permutations: 12}
retrain: {epochs: 80, channels: 32, cells: 4, learning_rate: 0.02, weight_decay: 0.01, label_smoothing: 0.2, drop_path: 0.0}
