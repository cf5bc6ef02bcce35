kind: train
path: null  # A benchmark table. With kind=train it only reports on the cell that was found.
score: ${hydra:runtime.choices.data}_valid_acc_200  # The table's column.
queries: null  # The most distinct candidates. null is 50, or for PNAS whatever the beam takes.
