_target_: lnas.methods.studies.DiversityStudy
seeds: 5
