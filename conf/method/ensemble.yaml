_target_: lnas.studies.pnas.EnsembleStudy
search:
  _target_: lnas.methods.divs_pnas.DivsPnas
seeds: 5
members: 5
