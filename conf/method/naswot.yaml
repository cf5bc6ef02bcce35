_target_: lnas.methods.naswot.Naswot
samples: 100
batch_size: 64
