_target_: lnas.spaces.nb201.NB201Space
channels: 16
cells: 15  # Of all three stages.
operations: [none, skip_connect, nor_conv_1x1, nor_conv_3x3, avg_pool_3x3]
