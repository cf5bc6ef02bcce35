# @package _global_
# A small supernet, with epochs and a deployed size that suit the data. It also serves a user's own images.
space: {channels: 8, cells: 6}
trainer: {limit_train_batches: 400}
search: {image_size: 32}
shapley: {masking: 0.4}  # A supernet that trains this briefly needs more of it.
pnas: {blocks: 3, beam: 16, proxy_epochs: 4}
retrain: {label_smoothing: 0.1}
