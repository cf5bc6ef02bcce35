_target_: lnas.spaces.mobilenet.MobileSpace
channels: 32  # Of the stem. Every other width scales with it.
cells: 21  # Layers, from 6 to 21.
operations: [none, mbconv3_3x3, mbconv3_5x5, mbconv3_7x7, mbconv6_3x3, mbconv6_5x5, mbconv6_7x7]
