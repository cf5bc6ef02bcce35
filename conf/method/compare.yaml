_target_: lnas.studies.compare.Compare
seeds: 3
search:
  _target_: lnas.methods.supernet_search.ShapleyNas
