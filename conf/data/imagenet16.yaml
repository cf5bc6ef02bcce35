_target_: lnas.data.imagenet16.ImageNet16
path: null
batch_size: 64
image_size: null
seed: 0
flip: true
shift: 0.125
