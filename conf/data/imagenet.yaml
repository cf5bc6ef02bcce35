_target_: lnas.data.imagenet.ImageNet
path: null
batch_size: 64
image_size: 224
seed: 0
flip: true
shift: 0.0  # The random resized crop already moves the picture.
