_target_: lnas.spaces.dense.DenseSpace
channels: 24
cells: 6
blocks: ${pnas.blocks}
operations: [nor_conv_1x1, nor_conv_3x3, sep_conv_3x3, sep_conv_5x5, dil_conv_3x3, avg_pool_3x3, max_pool_3x3]
