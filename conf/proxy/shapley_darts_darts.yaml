# @package _global_
# The supernet of quickstart_darts.yaml.
space: {channels: 4, cells: 5}
