_target_: lnas.data.folder.Folder
path: null
batch_size: 64
image_size: null  # A side, or [height, width]. null keeps the shape, with the area of 8×8 to 64×64.
seed: 0
flip: false  # Mirroring would change the label of a digit or a letter.
shift: 0.125
memory_mb: 1024  # Decoded images beyond this are streamed from their files.
task: auto  # Or single_label, multi_label or regression.
channels: null  # The files' own bands.
drop_copies: true  # false keeps a given validation or test split whole, to compare with published scores.
labels: null  # A CSV file of file names and labels, or several. null looks in data.path; false uses the folders.
label_column: null  # One column, or a list of them.
groups: null  # What stays in one split: a column of the labels, `folder`, or a regular expression for file names.
level: null  # The folders that name the classes, where they are nested: 1 is the top, and -1 holds the file.
