"""The usual way of doing each job, which the speed benchmark measures against."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from lnas.nn.cell import Cell
from lnas.nn.network import Network


def unshared(network: Network) -> Network:
    """Every edge computes its own pools, as where each edge is a module."""
    for cell in network.modules():
        if isinstance(cell, Cell):
            cell.keys = list(range(len(cell.keys)))
    return network


def stepper(parameters: list[nn.Parameter]) -> Callable[[Tensor], float]:
    optimizer = torch.optim.SGD(parameters, 0.01, momentum=0.9, weight_decay=3e-4)

    def step(loss: Tensor) -> float:
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 5)
        optimizer.step()
        return loss.item()

    return step
