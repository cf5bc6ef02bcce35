# @package _global_
shapley: {sampling: latin}
