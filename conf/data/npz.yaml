_target_: lnas.data.npz.Npz
path: null
batch_size: 64
image_size: null
seed: 0
flip: false  # Mirroring would change the label of a digit or a letter.
shift: 0.125
task: auto  # Or single_label, multi_label or regression.
channels: null  # Every band is a channel. 3 takes a fourth for transparency.
drop_copies: true  # false keeps a given validation or test split whole, to compare with published scores.
