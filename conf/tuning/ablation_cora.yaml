# @package _global_
defaults: [shapley_gnn_cora]
