_target_: lnas.spaces.pretrained.PretrainedSpace
model: mobilenetv2_100.ra_in1k  # A name of timm's, or a .safetensors file or its folder.
sides: [32, 48, 64, 96, 128]  # That the input may be scaled to.
search_side: 64  # The supernet's.
frozen: 0.2  # The first blocks are not fine-tuned, as far as they are uncut and hold at most this share of the weights.
