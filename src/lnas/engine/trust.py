"""The modules that the engine is known to compute as PyTorch does.

A trace sees one call. It cannot see that the next would differ, as with a random branch or a counter, nor what a hook
or `no_grad` does beside the result. So only code that has no way to do such things is traced.
"""

import dis
from functools import cache
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from lnas.nn.isolation import is_altered
from lnas.nn.network import Network

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity)
_LAYERS = (nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.ReLU6, nn.MaxPool2d, nn.AvgPool2d, nn.Dropout, nn.Dropout2d)
_KNOWN = frozenset(base for kind in (*_CONTAINERS, *_LAYERS) for base in kind.__mro__)
_PACKAGES = {"torch": torch, "nn": nn, "F": F}
_ATTRIBUTES = frozenset(["cat", "functional", "nn", "relu", "relu6"])


def doubt(network: Network) -> str | None:
    """What keeps the network's layers off the tape, if anything does."""
    if torch.nn.modules.module._has_any_global_hook():
        return "a global hook"
    if _children_called(type(network)) is None:
        return f"{type(network).__name__}, a network with code of its own"
    for module in network.layers.modules():
        if reason := _doubt(module):
            pairs = zip(network.edges, network.operations, strict=True)
            return reason + next((f" (in {edge.operation})" for edge, whole in pairs if module in whole.modules()), "")
    return None


def _doubt(module: nn.Module) -> str | None:
    name, children = type(module).__name__, _children_called(type(module))
    if children is None or not children <= module._modules.keys() or not _ATTRIBUTES.isdisjoint(vars(module)):
        return f"{name}, which is not known to the engine"
    if is_altered(module):
        return f"a hook or a replaced method on {name}"
    if isinstance(module, nn.BatchNorm2d) and module.momentum is None:
        return "a norm without momentum"
    return None


def _children_called(kind: type) -> frozenset[str] | None:
    """The names that must be submodules for the class to be trusted, or None if it cannot be.

    A class of the user's may add a constructor, and a `forward` that only combines its submodules.
    """
    names: set[str] = set()
    for base in kind.__mro__:
        if base in _KNOWN or base.__module__.startswith("lnas."):
            continue
        methods = {name for name, value in vars(base).items() if callable(value) or hasattr(value, "__get__")}
        if methods - {"__init__", "forward"}:
            return None
        if "forward" in methods:
            if (read := _attributes_read(vars(base)["forward"])) is None:
                return None
            names |= read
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
    return names - _ATTRIBUTES
