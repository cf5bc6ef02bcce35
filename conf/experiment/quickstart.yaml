# @package _global_
# A small supernet, with epochs and a deployed size that suit the data. It also serves a user's own images.
space: {channels: 8, cells: 6}
trainer: {limit_train_batches: 400}
# In a short training, AdamW brings stacked convolutions as far as SGD brings only pools and single ones.
search: {optimizer: adamw, learning_rate: 0.02, weight_decay: 0.05, clip: 0.0, label_smoothing: 0.1, valid_fraction: 0.25, image_size: 32}
shapley: {permutations: 40, masking: 0.3}
pnas: {blocks: 3, beam: 16, proxy_epochs: 4}
retrain: {optimizer: muon, learning_rate: 0.02, weight_decay: 0.05, label_smoothing: 0.1}
