"""Runs a plain PyTorch network quickly.

On a CPU, PyTorch spends most of a cell's time moving narrow tensors between thousands of small kernels.
The engine traces the network's own `forward` into a tape of steps (`trace`), lays the tape out in one buffer
(`layout`), and runs it with Numba kernels that hold one pixel of 8 or 16 images in each register (`loops`, `sweeps`).
It takes only modules on its list (`trust`), and compares each kind with PyTorch first (`check`).

On a GPU, the time goes into launching those kernels. The engine records PyTorch's own as CUDA graphs (`capture`,
`cuda`), with a node's operations side by side (`branches`), and replays them until the network changes (`watch`).

Any other network, and any other device, runs eagerly through the same `Executor`.
"""
