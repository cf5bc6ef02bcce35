_target_: lnas.methods.supernet_search.ShapleyNas
