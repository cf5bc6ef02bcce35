"""Spreads the operations that feed one node over several streams.

A cell's kernels are too small to fill a GPU: a norm of four channels keeps four of its multiprocessors busy. Captured
on separate streams, they become parallel branches of the graph. PyTorch runs the backward pass of each operation on
the stream of its forward pass, so that is spread too.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor, nn

from lnas.nn.cell import Cell, Gate, gated


class Branches:
    """A cell's `mixer`. Its arithmetic depends on the number of `streams`, and not on whether they are distinct.

    Each stream has its own free list of memory. No tensor is reused too early, because a stream waits for the main one
    before it starts on a node, and the main one waits for all of them before it goes on.
    """

    def __init__(self, device: torch.device, streams: Sequence[Any]) -> None:
        self.device, self.streams = device, streams
        self.held: list[Tensor] = []
        """The gradient of each node. Autograd would otherwise add to it in place while another stream reads it."""

    def __call__(
        self, outputs: Callable[[int], Tensor], slots: Sequence[int], gates: Sequence[Gate], keys: Sequence[Hashable]
    ) -> Tensor:
        backend = torch.get_device_module(self.device)
        main = backend.current_stream()
        places: dict[Hashable, int] = {}
        sums: dict[int, Tensor] = {}
        for slot in slots:
            # Edges with one key share one output, so they must share a stream.
            place = places.setdefault(keys[slot], len(places) % len(self.streams))
            if place not in sums:
                self.streams[place].wait_stream(main)
            with backend.stream(self.streams[place]):
                sums[place] = _accumulated(sums.get(place), outputs(slot), gates[slot])
        for place in sums:
            main.wait_stream(self.streams[place])
        total = reduce(add, sums.values())
        if total.requires_grad:
            total.register_hook(self.held.append)
        return total

    @contextmanager
    def within(self, network: nn.Module) -> Iterator[None]:
        cells = [module for module in network.modules() if isinstance(module, Cell)]
        try:
            for cell in cells:
                cell.mixer = self
            yield
        finally:
            for cell in cells:
                del cell.mixer


def _accumulated(total: Tensor | None, output: Tensor, gate: Gate) -> Tensor:
    assert gate is not None, "A graph serves every coalition, so it masks with zeros."
    if total is None:
        return gated(output, gate)
    if not isinstance(gate, Tensor):
        return total + gated(output, gate)
    with torch.autocast(output.device.type, enabled=False):  # It would first copy each operand to 32 bits.
        return torch.addcmul(total, output, gate)
