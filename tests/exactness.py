"""Comparisons of the engine with eager PyTorch in 64 bits."""

import torch

from lnas.core.task import Task


def task_of(shape):
    return Task(shape, ("a", "b", "c"), (0.5,) * shape[0], (0.3,) * shape[0])


def close(fast, plain, tolerance=2e-3):
    """By norm, since rounding may flip a single ReLU or maximum."""
    return (fast.double() - plain).norm() <= tolerance * plain.norm() + 1e-6


def gradient(network):
    return torch.cat([(p * 0 if p.grad is None else p.grad).flatten() for p in network.parameters()])


def statistics(network):
    return torch.cat([buffer.flatten().double() for buffer in network.buffers()])
