accelerator: auto  # A CUDA device if there is one, and else the CPU.
devices: 1  # On each node: a number, a list of GPUs, or auto for all.
num_nodes: 1
precision: 32-true
threads: null  # For each process. null divides the cores between the ranks.
side_by_side: null  # Permutations scored in one pass. null is 1 on a CPU, and 1,024 small images on a GPU.
