_target_: lnas.studies.pnas.SizeStudy
search:
  _target_: lnas.methods.divs_pnas.DivsPnas
seeds: 5
sizes: [[6, 32], [4, 66], [3, 48]]  # (N, F)
