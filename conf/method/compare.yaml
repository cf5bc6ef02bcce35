_target_: lnas.methods.compare.Compare
seeds: 3
search:
  _target_: lnas.methods.supernet_search.ShapleyNas
