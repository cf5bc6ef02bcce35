"""Counting a network's parameters and multiply-adds."""

from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from lnas.core.task import Task
from lnas.nn.network import Network


class Cost(NamedTuple):
    params: int
    macs: int
    """Of convolutions and linear layers, for one image or one node."""


def _params(module: nn.Module | None) -> int:
    return sum(parameter.numel() for parameter in module.parameters()) if module else 0


def count(network: Network, task: Task) -> Cost:
    """The cost as deployed, which is without the auxiliary head."""
    return itemise(network, task)[0]


def itemise(network: Network, task: Task) -> tuple[Cost, list[Cost]]:
    """The whole cost, and the share of each of the network's operations."""
    counter, operations = FlopCounterMode(display=False), network.operations
    flops = dict.fromkeys(operations, 0)

    def before(module: nn.Module, *_: Any) -> None:
        flops[module] -= counter.get_total_flops()

    def after(module: nn.Module, *_: Any) -> None:
        flops[module] += counter.get_total_flops()

    hooks = [op.register_forward_pre_hook(before) for op in operations]
    hooks += [op.register_forward_hook(after) for op in operations]
    training = network.training
    try:
        with torch.no_grad(), counter:
            network.eval()(network.example(task))
    finally:
        network.train(training)
        for hook in hooks:
            hook.remove()
    whole = Cost(_params(network) - _params(network.auxiliary), counter.get_total_flops() // 2)
    return whole, [Cost(_params(operation), flops[operation] // 2) for operation in operations]
