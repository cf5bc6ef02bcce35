# @package _global_
shapley: {sampling: exact, momentum: 0.0}
