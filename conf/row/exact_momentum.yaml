# @package _global_
shapley: {sampling: exact}
