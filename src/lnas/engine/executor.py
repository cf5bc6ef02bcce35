"""The one way that training and scoring run a network: on the tape, as a CUDA graph, or else eagerly."""

import gc
import logging
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

from lnas.core.errors import InputError, TooLargeError
from lnas.core.memory import amount, available
from lnas.engine import memory
from lnas.engine.capture import Capture
from lnas.engine.trust import capture_doubt
from lnas.nn.cell import Gate, Layer, Memo
from lnas.nn.network import Network

if TYPE_CHECKING:
    from lnas.engine.plan import Plan
    from lnas.engine.program import Program

Compile = Literal["auto"] | bool
Coalition = Callable[[np.ndarray], Tensor]
"""Logits on one batch, given a factor for each player's gates: 1 if it is present and 0 if not."""

log = logging.getLogger(__name__)
UNSUITED = "compile=true, but the engine runs only images, on one GPU or at 32 bits on a CPU. Set compile=auto."
GPU_LAYOUT = torch.contiguous_format
MOST_CAPTURES = 6
"""That are kept, each with memory of its own. A search needs four."""
MOST_WASTED = 8
"""A network or a batch that changes at every step would be captured at every step. After this many, it runs eagerly."""


class Executor:
    def __init__(self, network: Network, compile: Compile = "auto") -> None:
        self.network, self.compile = network, compile if network.is_compiled else False
        self.programs: dict[Hashable, Any] = {}
        """A `Program` on a CPU and a `Capture` on a GPU."""
        self.compile_seconds, self._wasted = 0.0, 0
        self._stem = None if network.stem is None else Executor(network.stem, compile)

    def __getstate__(self) -> dict[str, Any]:
        """A program's views of its buffer would not survive a copy, and it is quick to trace again."""
        return self.__dict__ | {"programs": {}}

    def release(self) -> None:
        """Free the memory of the programs."""
        self.programs.clear()
        if self._stem:
            self._stem.release()

    def __call__(self, inputs: Any, gates: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The logits, and in training those of the auxiliary head. `gates` is (gates,) or (gates, examples)."""
        training, gradients = self.network.training, torch.is_grad_enabled()
        # The engine has no gradient in evaluation mode, and none for the images.
        if gradients and (not training or getattr(inputs, "requires_grad", False)):
            return self._eager(inputs, gates)
        if _is_capturable(inputs):
            return (self._capture(inputs, gates, training, scores=False) or self._eager)(inputs, gates)
        state = self._start(inputs)
        program = None
        if not (gradients and state[1].requires_grad):
            program = self._program(state[1], gates is not None, training, training, None)
        return self._heads(program(state[1], gates) if program else self._features(state, gates), inputs)

    def footprint(self, inputs: Any, examples: int, batch: int) -> memory.Footprint:
        """Of a training step on `batch` examples, from `inputs` with a few `examples`. The network must be training."""
        x = self._start(inputs)[1]
        plan = self._plan((batch, *x.shape[1:]), True, True, True, checked=False) if self._traces(x) else None
        step = plan.footprint if plan else memory.eager_footprint(self.network, inputs, examples)
        weights = sum(weight.nbytes for weight in self.network.parameters())
        return step._replace(fixed=step.fixed + memory.WEIGHT_COPIES * weights)

    def scoring_footprint(self, inputs: Any, batch: int, owners: np.ndarray, batch_statistics: bool) -> int | None:
        """The engine's buffer for `scoring`, which is held beside the training's. None if it is not on the tape."""
        x = self._start(inputs)[1]
        if not self._traces(x):
            return None
        with _frozen(self.network, batch_statistics):
            plan = self._plan((batch, *x.shape[1:]), True, batch_statistics, False, owners, checked=False)
        return plan.footprint.total(batch) if plan else None

    @contextmanager
    def scoring(
        self, gates: Tensor, owners: np.ndarray, batch_statistics: bool
    ) -> Iterator[Callable[[Any], Coalition]]:
        """Freeze the network and yield a function from a batch to its coalitions. Only the latest batch's may be used.

        Except in a GPU's graph, work is skipped for absent players and reused where the last coalition's still holds.
        """
        weights = gates.detach().cpu().numpy()
        loaded: set[Program] = set()

        def coalitions(inputs: Any) -> Coalition:
            if _is_capturable(inputs) and (capture := self._capture(inputs, gates, batch_statistics, scores=True)):
                return lambda present: capture(inputs, torch.from_numpy(weights * present[owners]).to(gates.dtype))[0]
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

    def _eager(self, inputs: Any, gates: Tensor | None) -> tuple[Tensor, Tensor | None]:
        return self._heads(self._features(self._start(inputs), gates), inputs)

    def _features(self, state: Any, gates: Tensor | None) -> list[Tensor]:
        shape = (-1,) + (1,) * (state[1].dim() - 1)
        rows = None if gates is None else (gates if gates.dim() == 1 else gates.unflatten(1, shape)).unbind()
        return self.network.features(state, rows)

    def _heads(self, features: Sequence[Tensor], inputs: Any) -> tuple[Tensor, Tensor | None]:
        network = self.network
        auxiliary = network.auxiliary(features[0]) if network.auxiliary and network.training else None
        return network.finish(features[-1], inputs), auxiliary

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
        if self._stem and inputs.is_cpu and (self.network.has_frozen_stem or not torch.is_grad_enabled()):
            with torch.no_grad():
                x = self._stem(self.network.prepare(inputs))[0]
            return x, x
        # The tape has a layout of its own, and with three bands innermost, scaling the images would be slow.
        if isinstance(inputs, Tensor) and inputs.dim() == 4 and (self._stem or not self._traces(inputs)):
            inputs = inputs.contiguous(memory_format=self._layout(inputs))
        return self.network.start(inputs)

    def _layout(self, images: Tensor) -> torch.memory_format:
        if not images.is_cpu:
            return GPU_LAYOUT
        return torch.contiguous_format if self._is_narrow and torch.is_grad_enabled() else torch.channels_last

    @cached_property
    def _is_narrow(self) -> bool:
        """Whether a strided 1×1 convolution reads less than a vector of channels.

        In `channels_last`, its backward pass corrupts the heap (seen with torch 2.14 on one thread with AVX2).
        """
        vector = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
        convolutions = (module for module in self.network.modules() if isinstance(module, nn.Conv2d))
        return any(c.kernel_size == (1, 1) and c.stride != (1, 1) and c.in_channels < vector for c in convolutions)

    def _capture(self, images: Tensor, gates: Tensor | None, batch_statistics: bool, scores: bool) -> Capture | None:
        if not self.compile:
            return None
        kind, gradients = images.device.type, torch.is_grad_enabled()
        key = (
            (len(images) if batch_statistics else None, images.shape[1:], images.dtype),
            None if gates is None else (gates.shape[1:] == (1,), gates.dim(), gates.dtype, gates.requires_grad),
            (scores, gradients, torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)),
        )
        if key in self.programs and self.programs[key].serves(len(images)):
            return cast(Capture, self.programs[key])
        if key in self.programs or len(self.programs) >= MOST_CAPTURES:  # Its memory goes before the next is taken.
            self._wasted += self.programs.pop(key if key in self.programs else next(iter(self.programs))).passes < 2
        if self._wasted >= MOST_WASTED:
            _say_once("The network runs eagerly, which is slower, because it or its batches keep changing.")
            return None
        start = time.perf_counter()
        if reason := capture_doubt(self.network):
            self._give_up(f"uses {reason}")
            return None
        try:
            self.programs[key] = Capture(self.network, self._eager, images, gates)
        except RuntimeError as error:  # If the fault is the network's own, eager PyTorch will raise it again.
            self.programs.clear()
            self._give_up(f"could not be captured as a CUDA graph ({str(error).strip().splitlines()[0][:200]})")
        self.compile_seconds += time.perf_counter() - start
        return self.programs.get(key)

    def _program(
        self, x: Tensor, gated: bool, batch_statistics: bool, gradients: bool, owners: np.ndarray | None
    ) -> "Program | None":
        if not self._traces(x):
            return None
        from lnas.engine.program import Program

        key = (x.shape[1:], gated, batch_statistics, gradients, owners is None)
        if key in self.programs and self.programs[key].plan.serves(len(x)):
            return cast(Program, self.programs[key])
        self.programs.pop(key, None)  # Its buffer goes before the next is allocated.
        start = time.perf_counter()
        if plan := self._plan(x.shape, gated, batch_statistics, gradients, owners):
            if (need := plan.footprint.total(len(x))) > available():
                gc.collect()  # An earlier network's buffer may be held only by a cycle of references.
            if need > (room := available()):
                raise TooLargeError(
                    f"A batch of {len(x):,} needs {amount(need)} of memory, and {amount(room)} is free. "
                    "Use a smaller batch, smaller images or a smaller network."
                )
            self.programs[key] = Program(plan)
        self.compile_seconds += time.perf_counter() - start
        return self.programs.get(key)

    def _traces(self, x: Tensor) -> bool:
        if _is_capturable(x):
            return False
        suits = x.dim() == 4 and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if self.compile is True and not suits:
            raise InputError(UNSUITED)
        return suits and bool(self.compile)

    def _plan(self, shape: Sequence[int], *options: Any, checked: bool = True) -> "Plan | None":
        # Numba takes half a second to import, which a run on a GPU or on a table need not pay.
        from lnas.engine.check import require_agreement
        from lnas.engine.plan import Plan
        from lnas.engine.trace import UntraceableError

        try:
            plan = Plan(self.network, shape, *options)
            if plan.lacks and self.compile is True:
                raise UntraceableError(plan.lacks)
            if checked:
                require_agreement(plan)
        except UntraceableError as error:
            self._give_up(f"uses {error}")
            return None
        if plan.lacks:
            _say_once(f"PyTorch runs some of the network's layers, which is slower, because of {plan.lacks}.")
        return plan

    def _give_up(self, reason: str) -> None:
        if self.compile is True:
            raise InputError(f"compile=true, but the network {reason}. Set compile=auto.")
        _say_once(f"The network runs eagerly, which is slower, because it {reason}.")
        self.compile = False


def _is_capturable(inputs: Any) -> bool:
    """Graphs have not been tried beside NCCL, whose threads query the device during a capture."""
    is_alone = not distributed.is_initialized() or distributed.get_world_size() == 1
    return isinstance(inputs, Tensor) and inputs.is_cuda and inputs.dim() == 4 and is_alone


@cache
def _say_once(message: str) -> None:
    log.info(message)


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
