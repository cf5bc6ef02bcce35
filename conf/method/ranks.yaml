_target_: lnas.studies.ranks.RankStudy
candidates: 500
pool: 100
draws: 200
picks: 10
early: 20  # The epoch of the scatter plot.
columns: []  # For a table: its columns of earlier scores. [] takes the 12-epoch twin of a 200-epoch score.
