_target_: lnas.methods.studies.SizeStudy
seeds: 5
sizes: [[6, 32], [4, 66], [3, 48]]  # (N, F)
