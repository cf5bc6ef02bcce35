# @package _global_
space: {partial_channels: 4, normalise_pools: false}
