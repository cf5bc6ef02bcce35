"""What a step will need, so that too large a one is refused before it starts."""

import copy
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lnas.core.errors import TooLargeError, is_out_of_memory
from lnas.core.memory import amount, available
from lnas.nn.network import Network

WEIGHT_COPIES = 5
"""Beside the weights themselves: their gradients, the optimiser's state, and a checkpoint of both as it is written."""
TRANSIENT = 1.3
"""Eager PyTorch's peak in a step, over what it keeps for the backward pass."""


class Footprint(NamedTuple):
    """In bytes: `fixed`, and `each` for every `unit` examples or part of that many."""

    fixed: int
    each: int
    unit: int = 1

    def total(self, examples: int) -> int:
        return self.fixed + self.each * -(-examples // self.unit)

    def most(self, room: int) -> int:
        """The examples that fit."""
        return max(0, room - self.fixed) // max(1, self.each) * self.unit


def room_on(device: torch.device) -> int:
    if device.type != "cuda":
        return available()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def eager_footprint(network: Network, inputs: Any, examples: int) -> Footprint:
    """From what a copy of the network saves for its backward pass on a few `examples`. None of that is kept."""
    network = copy.deepcopy(network).train()
    with torch.enable_grad(), saved_for_backward(network) as saved:
        network(inputs)
    return Footprint(0, int(TRANSIENT * sum(saved) / examples))


@contextmanager
def saved_for_backward(module: nn.Module) -> Iterator[list[int]]:
    """Lists the bytes that autograd would keep beside the module's weights, and keeps none."""
    saved: list[int] = []
    seen = weakref.WeakSet(weight.untyped_storage() for weight in module.parameters())

    def count(tensor: Tensor) -> None:
        if tensor.layout == torch.strided and (storage := tensor.untyped_storage()) not in seen:
            seen.add(storage)
            saved.append(storage.nbytes())

    with torch.autograd.graph.saved_tensors_hooks(count, lambda nothing: nothing):
        yield saved


@contextmanager
def weights_within(room: int, advice: str) -> Iterator[None]:
    """Ends the building of a network as soon as its weights are too many to train."""
    total, refusal = 0, TooLargeError(f"The weights alone need more than the {amount(room)} of free memory. {advice}")

    def count(module: nn.Module, name: str, weight: Tensor) -> None:
        nonlocal total
        total += 0 if nn.parameter.is_lazy(weight) else (1 + WEIGHT_COPIES) * weight.nbytes
        if total > room:
            raise refusal

    try:
        with nn.modules.module.register_module_parameter_registration_hook(count):
            yield
    except RuntimeError as error:
        if is_out_of_memory(error):  # One weight is too large to be counted.
            raise refusal from error
        raise
