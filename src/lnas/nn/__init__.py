"""Plain PyTorch modules: the operation table, cells, networks and the surrogate."""
