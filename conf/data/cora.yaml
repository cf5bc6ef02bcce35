_target_: lnas.data.graphs.Cora
path: null  # The folder that holds Cora/raw; null downloads to ~/.cache/lnas.
batch_size: 1
image_size: null  # Graphs have none.
seed: 0
