accelerator: auto  # A CUDA device if there is one, and else the CPU.
devices: 1  # On each node: a number, a list of GPUs, or auto for all.
num_nodes: 1
precision: 32-true
threads: null  # For each process. null divides the cores between the ranks.
lookahead: 1  # Coalitions queued on the device before the host reads them. It changes no value.
