_target_: lnas.spaces.pnas.PnasSpace
channels: 24  # F
cells: 6  # 3N
blocks: ${pnas.blocks}
stem: auto  # Halves the image until it is at most 40 pixels, up to three times. Or cifar (never) or imagenet (always three).
operations: [sep_conv_3x3, sep_conv_5x5, sep_conv_7x7, conv_1x7_7x1, identity, avg_pool_3x3, max_pool_3x3, dil_conv_3x3]
