"""The one way that training and scoring run a network: on the tape where that can be done, and else eagerly."""

import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lnas.core.errors import InputError
from lnas.nn.cell import Gate, Layer, Memo
from lnas.nn.network import Network

if TYPE_CHECKING:
    from lnas.engine.program import Program

Compile = Literal["auto"] | bool
Coalition = Callable[[np.ndarray], Tensor]
"""Logits on one batch, given a factor for each player's gates: 1 if it is present and 0 if not."""

log = logging.getLogger(__name__)


class Executor:
    def __init__(self, network: Network, compile: Compile = "auto") -> None:
        self.network, self.compile = network, compile
        self.programs: dict[Hashable, Program] = {}
        self.compile_seconds = 0.0

    def __getstate__(self) -> dict[str, Any]:
        """A program's views of its buffer would not survive a copy, and it is quick to trace again."""
        return self.__dict__ | {"programs": {}}

    def __call__(self, inputs: Any, gates: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The logits, and in training those of the auxiliary head. `gates` is (gates,) or (gates, examples)."""
        network = self.network
        state = self._start(inputs)
        training = network.training
        program = None
        if training or not torch.is_grad_enabled():
            program = self._program(state[1], gates is not None, training, training, None)
        if program:
            features = program(state[1], gates)
        else:
            shape = (-1,) + (1,) * (state[1].dim() - 1)
            rows = None if gates is None else (gates if gates.dim() == 1 else gates.unflatten(1, shape)).unbind()
            features = network.features(state, rows)
        auxiliary = network.auxiliary(features[0]) if network.auxiliary and training else None
        return network.finish(features[-1], inputs), auxiliary

    @contextmanager
    def scoring(
        self, gates: Tensor, owners: np.ndarray, batch_statistics: bool
    ) -> Iterator[Callable[[Any], Coalition]]:
        """Freeze the network and yield a function from a batch to its coalitions. Only the latest batch's may be used.

        Work is skipped for absent players and reused where the last coalition's still holds.
        """
        weights = gates.detach().cpu().numpy()
        loaded: set[Program] = set()

        def coalitions(inputs: Any) -> Coalition:
            state = self._start(inputs)
            program = self._program(state[1], True, batch_statistics, False, owners)
            if program is None:
                return self._eager_coalitions(inputs, state, weights, owners)
            if program not in loaded:
                program.load_weights()
                loaded.add(program)
            program.load_images(state[1])
            return lambda present: self.network.finish(program.forward(weights * present[owners])[-1], inputs)

        try:
            with torch.no_grad(), _frozen(self.network, batch_statistics):
                yield coalitions
        finally:
            for layer in self.network.layers:
                vars(layer).pop("memo", None)

    def _eager_coalitions(self, inputs: Any, start: Any, weights: np.ndarray, owners: np.ndarray) -> Coalition:
        network = self.network
        layer_of = np.repeat(np.arange(len(network.layers)), np.diff(network.offsets))
        # A change is first felt in the layer where its player first appears, so only those layers keep their work.
        entries = set(layer_of[np.unique(owners, return_index=True)[1]].tolist())
        for index in entries:
            cast(Layer, network.layers[index]).memo = Memo()
        states, last = {0: start}, np.full(len(owners), -1)

        def coalition(present: np.ndarray) -> Tensor:
            nonlocal last
            now = present[owners]
            changed = np.flatnonzero(now != last)
            first = max(index for index in states if not len(changed) or index <= layer_of[changed[0]])
            gates: list[Gate] = [gate or None for gate in (weights * now).tolist()]
            state, last = states[first], now
            for index in range(first, len(network.layers)):
                if index in entries:
                    states[index] = state
                state = network.advance(index, state, gates)
            return network.finish(state[1], inputs)

        return coalition

    def _start(self, inputs: Any) -> Any:
        if isinstance(inputs, Tensor) and inputs.dim() == 4 and inputs.is_cpu:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return self.network.start(inputs)

    def _program(
        self, x: Tensor, gated: bool, batch_statistics: bool, gradients: bool, owners: np.ndarray | None
    ) -> "Program | None":
        suits = x.dim() == 4 and x.is_cpu and x.dtype == torch.float32 and not x.requires_grad
        if not (suits and self.compile) or torch.is_autocast_enabled("cpu"):
            return None
        # Numba takes half a second to import, which a run on a GPU or on a table need not pay.
        from lnas.engine.program import Program, blocks_for
        from lnas.engine.trace import UntraceableError

        key = (x.shape[1:], gated, batch_statistics, gradients, owners is None)
        if key not in self.programs or self.programs[key].blocks < blocks_for(len(x)):
            start = time.perf_counter()
            try:
                self.programs[key] = Program(self.network, x.shape, gated, batch_statistics, gradients, owners)
            except UntraceableError as error:
                if self.compile is True:
                    raise InputError(f"compile=true, but the network uses {error}. Set compile=auto.") from error
                log.info("The network runs eagerly, which is slower, because it uses %s.", error)
                self.compile = False
                return None
            self.compile_seconds += time.perf_counter() - start
        return self.programs[key]


@contextmanager
def _frozen(network: nn.Module, batch_statistics: bool) -> Iterator[None]:
    """Evaluation mode, in which norms may use the batch's statistics but never record them."""
    modes = {module: module.training for module in network.modules()}
    tracking = {m: m.track_running_stats for m in modes if batch_statistics and isinstance(m, _BatchNorm)}
    try:
        for module in modes:
            module.training = module in tracking
        for norm in tracking:
            norm.track_running_stats = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for norm, tracks in tracking.items():
            norm.track_running_stats = tracks
