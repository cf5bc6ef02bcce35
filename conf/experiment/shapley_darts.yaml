# @package _global_
# Shapley-NAS on CIFAR-10, from search to final training, in the small supernet of conf/proxy.
# shapley_paper has the paper's own supernet and estimator.
defaults:
  - retrain_cifar
  - override /method: shapley
  - _self_
data: {batch_size: 256}
trainer: {max_epochs: 50}
search: {optimizer: adamw, learning_rate: 0.02, weight_decay: 0.05, clip: 0.0, label_smoothing: 0.1, image_size: 16}
shapley: {masking: 0.3}
retrain: {batch_size: "${lnas.min:96,${data.batch_size}}"}
