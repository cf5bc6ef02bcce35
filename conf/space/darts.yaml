_target_: lnas.spaces.darts.DartsSpace
channels: 16
cells: 8
blocks: 4
partial_channels: 1  # Above 1, only that fraction of a supernet's channels pass through the operations. The paper has 4.
normalise_pools: true  # A BatchNorm after each of a supernet's pools, as in DARTS.
stem: auto  # Halves the image until it is at most 40 pixels, up to three times. Or cifar (never) or imagenet (always three).
operations: [none, max_pool_3x3, avg_pool_3x3, skip_connect, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3, dil_conv_5x5]
