# @package _global_
# All 196 operations run at every step. At equal cost, more steps of a narrower supernet rank them better.
space: {channels: 4, cells: 5}
# Muon brings this supernet as far as AdamW does in more than twice the steps.
search: {optimizer: muon, steps: 300, image_size: 16}
