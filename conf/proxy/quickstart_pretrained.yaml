# @package _global_
# The network is trained already. The search fits only a head, and the retraining is a fine-tuning.
space: {channels: 1, cells: 1}
trainer: {limit_train_batches: 4, limit_val_batches: 16}
search: {learning_rate: 0.0003, batch_size: 32, valid_fraction: 0.1, image_size: null}
# Deeper in an order the network is already broken, and marginal contributions are noise.
shapley: {permutations: 64, batch_size: 8, reach: 0.1, masking: 0.0}
screen: {size: 6}
retrain: {optimizer: adamw, learning_rate: 0.003, batch_size: 32, valid_fraction: 0.1, ramp_share: 0.15, clip: 0.0}
