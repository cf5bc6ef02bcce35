_target_: garden.data.Stripes
batch_size: 32
