_target_: garden.space.ChainSpace
channels: 16
cells: 2
operations: [skip_connect, nor_conv_3x3, sep_conv_3x3, max_pool_3x3]
