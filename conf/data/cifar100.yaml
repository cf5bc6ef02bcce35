_target_: lnas.data.cifar.Cifar100
path: null  # null downloads to ~/.cache/lnas.
batch_size: 64
image_size: null
seed: 0
flip: true
shift: 0.125
