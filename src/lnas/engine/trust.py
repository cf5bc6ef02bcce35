"""The modules that the engine is known to compute as PyTorch does.

A trace, or a GPU's graph, sees one call. It cannot see that the next would differ, as with a random branch or a
counter, nor what a hook or `no_grad` does beside the result. So only code that has no way to do such things is taken.
"""

import dis
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional as F

from lnas.nn.cell import Layer
from lnas.nn.isolation import is_altered
from lnas.nn.network import Network


class _Vocabulary(NamedTuple):
    classes: frozenset[type]
    functions: frozenset[str]
    """What a user's `forward` may name beside its submodules."""


def _with_bases(kinds: Iterable[type]) -> frozenset[type]:
    return frozenset(base for kind in kinds for base in kind.__mro__)


_PACKAGES = {"torch": torch, "nn": nn, "F": F}
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity)
_LAYERS = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.ReLU6, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout, nn.Dropout2d)
_SMOOTH = (nn.GELU, nn.Hardsigmoid, nn.Hardswish, nn.Sigmoid, nn.SiLU)
_FUNCTIONS = "adaptive_avg_pool2d cat functional gelu hardsigmoid hardswish mean nn relu relu6 sigmoid silu"
_TRACED = _Vocabulary(
    _with_bases((*_CONTAINERS, *_LAYERS, *_SMOOTH, nn.AdaptiveAvgPool2d)), frozenset(_FUNCTIONS.split())
)

# A graph replays PyTorch's own kernels, so it needs no rule for a layer: only that the layer keeps no state in Python.
_ACTIVATIONS = (nn.ELU, nn.LeakyReLU, nn.Mish, nn.PReLU, nn.Softmax, nn.Tanh)
_OTHERS = (nn.BatchNorm1d, nn.Flatten, nn.GroupNorm, nn.LayerNorm, nn.Linear, nn.ZeroPad2d)
_CAPTURED = _Vocabulary(_TRACED.classes | _with_bases((*_ACTIVATIONS, *_OTHERS)), _TRACED.functions | {"tanh"})


def doubt(network: Network) -> str | None:
    """What keeps all the network's layers off the tape, if anything does."""
    return _first_doubt(network, [network.layers], _TRACED, _whole_doubt)


def module_doubt(module: nn.Module) -> str | None:
    """What keeps this module's own code off the tape."""
    return _code_doubt(module, _TRACED)


def capture_doubt(network: Network) -> str | None:
    """What keeps the network, with its heads, out of a GPU's graph."""
    return _first_doubt(network, network.children(), _CAPTURED, lambda m: _code_doubt(m, _CAPTURED) or _hook_doubt(m))


def located(reason: str, module: nn.Module, network: Network) -> str:
    pairs = zip(network.edges, network.operations, strict=True)
    return reason + next((f" (in {edge.operation})" for edge, whole in pairs if module in whole.modules()), "")


def _first_doubt(
    network: Network, parts: Iterable[nn.Module], known: _Vocabulary, doubt_of: Callable[[nn.Module], str | None]
) -> str | None:
    if torch.nn.modules.module._has_any_global_hook():
        return "a global hook"
    if _children_called(type(network), known) is None:
        return f"{type(network).__name__}, a network with code of its own"
    for module in (module for part in parts for module in part.modules()):
        if reason := doubt_of(module):
            return located(reason, module, network)
    return None


def _whole_doubt(module: nn.Module) -> str | None:
    return (module_doubt(module) if isinstance(module, Layer) else None) or _hook_doubt(module)


def _hook_doubt(module: nn.Module) -> str | None:
    return f"a hook or a replaced method on {type(module).__name__}" if is_altered(module) else None


def _code_doubt(module: nn.Module, known: _Vocabulary) -> str | None:
    # A graph is a fixed list of calls, so one call shows all that it does. None has been captured on a GPU yet.
    is_graph = isinstance(module, fx.GraphModule) and known is _TRACED
    children = frozenset() if is_graph else _children_called(type(module), known)
    if children is None or not children <= module._modules.keys() or not known.functions.isdisjoint(vars(module)):
        return f"{type(module).__name__}, which is not known to the engine"
    if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d) and module.momentum is None:
        return "a norm without momentum"
    return None


def _children_called(kind: type, known: _Vocabulary) -> frozenset[str] | None:
    """The names that must be submodules for the class to be trusted, or None if it cannot be.

    A class of the user's may add a constructor, and a `forward` that only combines its submodules.
    """
    names: set[str] = set()
    for base in kind.__mro__:
        if base in known.classes or base.__module__.startswith("lnas."):
            continue
        methods = {name for name, value in vars(base).items() if callable(value) or hasattr(value, "__get__")}
        if methods - {"__init__", "forward"}:
            return None
        if "forward" in methods:
            if (read := _attributes_read(vars(base)["forward"])) is None:
                return None
            names |= read - known.functions
    return frozenset(names)


@cache
def _attributes_read(forward: Any) -> set[str] | None:
    """Of a plain `forward(self, x)` that stores nothing and reaches no global but PyTorch. Otherwise None."""
    code = getattr(forward, "__code__", None)
    if not code or code.co_argcount != 2 or code.co_kwonlyargcount or code.co_freevars:
        return None
    names = set()
    for step in dis.get_instructions(code):
        if step.opname == "LOAD_GLOBAL":
            if step.argval not in _PACKAGES or forward.__globals__.get(step.argval) is not _PACKAGES[step.argval]:
                return None
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names.add(step.argval)
        elif step.opcode in dis.hasname or step.opname in ("MAKE_FUNCTION", "STORE_SUBSCR", "DELETE_SUBSCR"):
            return None
    return names
