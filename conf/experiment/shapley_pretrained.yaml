# @package _global_
# Shapley values decide what a pretrained network keeps within the budget. The cut is then fine-tuned.
defaults:
  - quickstart
  - override /space: pretrained
  - _self_
