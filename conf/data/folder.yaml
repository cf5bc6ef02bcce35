_target_: lnas.data.folder.Folder
path: null
batch_size: 64
image_size: null  # The median side of the files, from 8 to 64.
seed: 0
flip: false  # Mirroring would change the label of a digit or a letter.
shift: 0.125
memory_mb: 1024  # Decoded images beyond this are streamed from their files.
