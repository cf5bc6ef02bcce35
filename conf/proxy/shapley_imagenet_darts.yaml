# @package _global_
# About the cost of the paper's 16 channels and 8 cells, in which only 4 channels pass through the operations.
space: {channels: 8, cells: 5}
