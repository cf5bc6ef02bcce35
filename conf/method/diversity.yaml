_target_: lnas.studies.pnas.DiversityStudy
search:
  _target_: lnas.methods.divs_pnas.DivsPnas
seeds: 5
