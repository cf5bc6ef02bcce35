# @package _global_
# Each candidate is a whole network that fills the budget, so it sees the images at their own size.
space: {channels: 16, cells: 1}
evaluator: {queries: 8}
search: {learning_rate: 0.01, image_size: null, steps: 400}
screen: {size: 2, epochs: 4}
