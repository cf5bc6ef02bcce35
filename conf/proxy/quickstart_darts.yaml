# @package _global_
# All 196 operations run at every step. At equal cost, more steps of a narrower supernet rank them better.
space: {channels: 4, cells: 5}
search: {image_size: 16}
