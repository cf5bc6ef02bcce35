defaults: [auto, _self_]
devices: auto  # Every GPU, or two processes on a CPU.
