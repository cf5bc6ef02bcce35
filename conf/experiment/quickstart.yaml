# @package _global_
# A small supernet, with epochs and a deployed size that suit the data. It also serves a user's own images.
space: {channels: 8, cells: 6}
trainer: {limit_train_batches: 400}
search: {image_size: 32}
shapley: {permutations: 32, threshold: 0.8}
pnas: {blocks: 3, beam: 16, proxy_epochs: 4}
retrain: {label_smoothing: 0.1}
