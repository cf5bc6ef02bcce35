"""Counting what a network computes: its parameters and multiply-adds, and what else its latency depends on."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from lnas.core.task import Task
from lnas.nn.network import Network

VECTOR = 8
"""A runtime computes channels in vectors of about this many, so a narrower layer costs as much."""
_FOLDED = ("batch_norm", "relu", "hardtanh", "empty", "clone", "zeros")
"""Parts of the names of the operators that a runtime merges into a neighbour."""


class Cost(NamedTuple):
    params: int
    macs: int
    """Of convolutions and linear layers, for one image or one node."""


class Work(NamedTuple):
    """Arrays of work have this order. All of it adds up over a network's parts, and any cost is linear in it."""

    params: float = 0
    macs: float = 0
    dense: float = 0
    """Multiply-adds of the layers that mix channels, with their outputs in whole vectors."""
    depthwise: float = 0
    elements: float = 0
    """That operators write, or read if those are more."""
    operators: float = 0
    calls: float = 0
    """1 for a whole network."""


def convolution_work(source: int, target: int, taps: int, pixels: int, groups: int = 1) -> Work:
    """Without its parameters. `pixels` are the output's."""
    each, computed = source // groups * taps * pixels, -(-target // VECTOR) * VECTOR
    kind = "depthwise" if groups > 1 else "dense"
    return Work(macs=each * target, elements=target * pixels, operators=1, **{kind: each * computed})


class _Meter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.total = np.zeros(len(Work._fields))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output, name = function(*args, **kwargs or {}), function.overloadpacket.__name__
        if name == "convolution":
            weight, groups = args[1], args[-1]
            self.total += convolution_work(
                args[0].shape[1], output.shape[1], weight[0, 0].numel(), output[0, 0].numel(), groups
            )
        elif not (function.is_view or any(part in name for part in _FOLDED)):
            sizes = [each.numel() for each in (output, *args[:1]) if isinstance(each, Tensor)]
            products = args[-1].shape[-2] * output.numel() if name in ("addmm", "mm", "bmm") else 0
            self.total += Work(dense=products, elements=max(sizes, default=0), operators=1)
        return output


def _params(module: nn.Module | None) -> int:
    return sum(parameter.numel() for parameter in module.parameters()) if module else 0


def cost_of(work: np.ndarray) -> Cost:
    return Cost(*map(round, work[: len(Cost._fields)].tolist()))


def count(network: Network, task: Task) -> Cost:
    """The cost as deployed, which is without the auxiliary head."""
    return cost_of(itemise(network, task)[0])


def itemise(network: Network, task: Task) -> tuple[np.ndarray, list[np.ndarray]]:
    """The whole work, and the share of each of the network's operations, with the sum that takes it in."""
    counter, meter, operations = FlopCounterMode(display=False), _Meter(), network.operations
    shares = {operation: np.array(Work(params=_params(operation)), float) for operation in operations}

    def so_far() -> np.ndarray:
        return np.array(Work(*meter.total)._replace(macs=counter.get_total_flops() // 2))

    def before(module: nn.Module, *_: Any) -> None:
        shares[module] -= so_far()

    def after(module: nn.Module, _: Any, output: Tensor) -> None:
        shares[module] += so_far() + Work(elements=output.numel(), operators=1)

    hooks = [op.register_forward_pre_hook(before) for op in operations]
    hooks += [op.register_forward_hook(after) for op in operations]
    training, example = network.training, network.example(task)
    try:
        with torch.no_grad(), counter, meter:
            network.eval()(example)
    finally:
        network.train(training)
        for hook in hooks:
            hook.remove()
    whole = so_far() + Work(params=_params(network) - _params(network.auxiliary), calls=1)
    return whole, [shares[operation] for operation in operations]
