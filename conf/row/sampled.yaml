# @package _global_
shapley: {sampling: latin, momentum: 0.0}
