"""Leaves to PyTorch the smallest module around anything that the tape has no step for."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from pytorch_lightning.utilities.seed import isolate_rng
from torch import Tensor, nn

from lnas.engine.memory import saved_for_backward
from lnas.engine.trace import UntraceableError, Value, lacking, require
from lnas.engine.trust import module_doubt
from lnas.nn.cell import Layer
from lnas.nn.network import Network

Shape = tuple[int, int, int]
EXAMPLES = 2


class Probe(NamedTuple):
    """What a copy of a module did to some images."""

    shape: Shape
    is_in_place: bool
    saved: int
    """Bytes for each image, which autograd keeps until the backward pass."""


class Fallback:
    """A trace in which `reasons` grew has the steps of the failed attempts too, and must be made again."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.reasons: dict[nn.Module, str] = {}
        """The modules that PyTorch runs, and why."""
        self.inputs: dict[nn.Module, Shape] = {}
        self.probes: dict[tuple[nn.Module, Shape], Probe] = {}

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """A hook could not catch what a `forward` raises, so each module's is replaced."""
        modules = [module for module in self.network.layers.modules() if not isinstance(module, Layer)]
        try:
            for module in modules:
                vars(module)["forward"] = self._guarded(module, module.forward)
            yield
        finally:
            for module in modules:
                vars(module).pop("forward", None)

    def parts(self, parent: nn.Module) -> Iterator[tuple[nn.Module, Shape]]:
        """The largest modules that are wholly on the tape, each with the shape of its input."""
        for child in parent.children():
            if child in self.inputs and self.reasons.keys().isdisjoint(child.modules()):
                yield child, self.inputs[child]
            elif child not in self.reasons:
                yield from self.parts(child)

    def _guarded(self, module: nn.Module, forward: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any, **named: Any) -> Any:
            is_simple = len(arguments) == 1 and isinstance(arguments[0], Value) and not named
            if not (reason := self.reasons.get(module) or module_doubt(module)):
                try:
                    output = forward(*arguments, **named)
                except UntraceableError as error:
                    reason = str(error)
                except (AttributeError, TypeError) as error:
                    reason = lacking(error)
                else:
                    if is_simple:
                        self.inputs[module] = arguments[0].shape[1:]
                    return output
            require(is_simple, reason)
            x: Value = arguments[0]
            probe = self._probe(module, x.shape[1:], reason)
            output = x.through(module, probe.shape)
            self.reasons[module] = reason
            return x.become(output) if probe.is_in_place else output

        return guarded

    def _probe(self, module: nn.Module, shape: Shape, reason: str) -> Probe:
        if (module, shape) not in self.probes:
            with isolate_rng(include_cuda=False), torch.inference_mode(False), torch.enable_grad():
                x = torch.randn(EXAMPLES, *shape, requires_grad=True).clone()
                try:
                    with saved_for_backward(twin := _unguarded_copy(module)) as saved:
                        y = twin(x)
                except Exception as error:  # If the fault is the module's own, eager PyTorch will raise it again.
                    raise UntraceableError(reason) from error
            require(isinstance(y, Tensor) and y.dim() == 4 and len(y) == EXAMPLES and y.dtype == x.dtype, reason)
            require(y is x or not x._version, reason)
            self.probes[module, shape] = Probe(tuple(y.shape[1:]), x._version > 0, sum(saved) // EXAMPLES)
        return self.probes[module, shape]


def _unguarded_copy(module: nn.Module) -> nn.Module:
    twin = copy.deepcopy(module)
    for part in twin.modules():
        vars(part).pop("forward", None)
    return twin
