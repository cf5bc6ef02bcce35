# @package _global_
defaults: [quickstart, _self_]
space:
  custom:
    bottleneck: {_target_: garden.operations.bottleneck, _partial_: true}
