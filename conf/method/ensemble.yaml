_target_: lnas.methods.studies.EnsembleStudy
seeds: 5
members: 5
