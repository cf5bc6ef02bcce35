"""A network's trace and layout. Nothing large is allocated yet, so a plan can say what memory it will need."""

from collections.abc import Callable, Sequence
from math import prod
from operator import itemgetter
from typing import Any

import numba
import numpy as np
import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from lnas.engine.fallback import Fallback
from lnas.engine.lanes import LANES
from lnas.engine.layout import BufferLayout
from lnas.engine.memory import TRANSIENT, Footprint
from lnas.engine.tape import DENSE, DEPTHWISE
from lnas.engine.trace import Trace, UntraceableError, gate, lacking
from lnas.engine.trust import doubt, located
from lnas.nn.network import Network

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
COPIES = 4
"""Of the images, the results and the weights, which PyTorch holds outside the buffer during a step."""


def blocks_for(images: int) -> int:
    return -(-images // LANES)


class Plan:
    """For `network.features` on batches up to the size of `shape`, in the mode that the network is in now."""

    def __init__(
        self,
        network: Network,
        shape: Sequence[int],
        gated: bool,
        batch_statistics: bool,
        gradients: bool,
        owners: np.ndarray | None = None,
    ) -> None:
        if reason := doubt(network):
            raise UntraceableError(reason)
        self.network, self.fallback = network, Fallback(network)
        norms = [module for module in network.layers.modules() if isinstance(module, nn.BatchNorm2d)]
        counters = [norm.num_batches_tracked for norm in norms]
        apart = frozenset[int]()
        while True:
            self.trace, known = Trace(batch_statistics, apart), len(self.fallback.reasons)
            self.results = self._record(shape, gated, counters)
            if len(self.fallback.reasons) > known:
                apart = frozenset()  # Norms go by their place, which a module that leaves the tape shifts.
            elif self.trace.clashes:
                apart |= self.trace.clashes
            else:
                break
        self._require_gain()
        tracked = {id(norm.mean) for norm in self.trace.norms if norm.mean is not None and not norm.is_frozen}
        self.counters: list[Any] = [norm.num_batches_tracked for norm in norms if id(norm.running_mean) in tracked]
        firsts = {step.output: index for index, step in enumerate(self.trace.steps)}
        outputs = [firsts[result.terms[0]["plane"][0]] for result in self.results]
        blocks, gates = blocks_for(shape[0]), 1 + len(network.edges) * gated
        workers, self.image = min(torch.get_num_threads(), MOST_THREADS, blocks), (shape[1], prod(shape[2:]))
        self.layout = BufferLayout(self.trace, self.image, outputs, gates, blocks, workers, gradients, owners)
        dropouts = [vars(m) for m in network.layers.modules() if isinstance(m, nn.Dropout | nn.Dropout2d)]
        self._watched: list[tuple[Callable[[Any], Any], list[Any]]] = [
            (itemgetter("training", "p"), dropouts),
            (itemgetter("training"), list(map(vars, norms))),
            (itemgetter("momentum"), list(map(vars, norms))),
        ]
        self._buffers = [norm._buffers for norm in norms]
        self._traced, self._hooks = self._state(), RemovableHandle.next_id

    @property
    def lacks(self) -> str | None:
        """The first thing that is left to PyTorch."""
        return next((located(reason, module, self.network) for module, reason in self.fallback.reasons.items()), None)

    @property
    def footprint(self) -> Footprint:
        layout = self.layout
        outside = prod(self.image) + sum(result.channels * prod(result.sides) for result in self.results)
        fixed = layout.shared.size + layout.workers * layout.worker.size + COPIES * layout.weight_count
        probes = self.fallback.probes.values()
        saved = int(TRANSIENT * sum(probe.saved + 4 * prod(probe.shape) for probe in probes)) * layout.gradients
        return Footprint(4 * fixed, 4 * layout.block.size + (4 * COPIES * outside + saved) * LANES, LANES)

    def serves(self, images: int) -> bool:
        """Not a larger batch, nor once a callback has frozen a norm or added a hook. Every step asks."""
        hooks, self._hooks = self._hooks, RemovableHandle.next_id
        is_same = self._state() == self._traced and (hooks == self._hooks or not doubt(self.network))
        return is_same and blocks_for(images) <= self.layout.blocks

    def _state(self) -> list[list[Any]]:
        """A supernet has hundreds of norms, so this runs no Python code and builds no object for each."""
        statistics = list(map(id, map(itemgetter("running_mean"), self._buffers)))
        return [statistics, *(list(map(read, owners)) for read, owners in self._watched)]

    def _require_gain(self) -> None:
        """Each call of PyTorch reorders its images twice, which only the convolutions on the tape repay."""
        calls = sum(step.module is not None for step in self.trace.steps)
        if calls and calls >= sum(step.kind in (DENSE, DEPTHWISE) for step in self.trace.steps):
            raise UntraceableError(self.lacks)

    def _record(self, shape: Sequence[int], gated: bool, counters: list[Any]) -> list[Any]:
        network, image = self.network, self.trace.fresh(shape[1], (shape[2], shape[3]))
        gates: Any = [gate(slot) for slot in range(len(network.edges))] if gated else None
        # BatchNorm counts its calls itself, and a trace must not count as one.
        counts = [(counter, counter.clone()) for counter in counters if counter is not None]
        try:
            with self.fallback.tracing():
                features: Any = network.features((image, image), gates)
            return [value.copy() for value in features]
        except (AttributeError, TypeError) as error:
            raise UntraceableError(lacking(error)) from error
        finally:
            for counter, count in counts:
                counter.copy_(count)
