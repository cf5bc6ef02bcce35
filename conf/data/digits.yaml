_target_: lnas.data.digits.Digits
batch_size: 64
image_size: null
seed: 0
flip: false
shift: 0.06  # Half a pixel: these digits fill their 8×8 frame.
