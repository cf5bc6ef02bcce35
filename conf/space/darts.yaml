_target_: lnas.spaces.darts.DartsSpace
channels: 16
cells: 8
blocks: 4
partial_channels: 4  # 1 is plain DARTS.
stem: auto  # cifar, imagenet, or auto: imagenet from 96 pixels on.
operations: [none, max_pool_3x3, avg_pool_3x3, skip_connect, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3, dil_conv_5x5]
