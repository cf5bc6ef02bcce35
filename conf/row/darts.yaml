# @package _global_
method: {_target_: lnas.methods.supernet_search.FirstOrderDarts}
