# @package _global_
defaults:
  - quickstart_pretrained
