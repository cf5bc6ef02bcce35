_target_: lnas.data.graphs.Ppi
path: null  # The folder that holds PPI/raw; null downloads to ~/.cache/lnas.
batch_size: 6
image_size: null  # Graphs have none.
seed: 0
