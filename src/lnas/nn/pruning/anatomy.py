"""Which channels of a traced network can be cut, which blocks can go, and where it can stop."""

import operator
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from math import ceil, gcd, prod
from typing import NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional as F

from lnas.nn.pruning.tracing import Attend

_ACTIVATIONS = ("relu", "relu6", "silu", "gelu", "elu", "leaky_relu", "mish", "hardswish", "hardsigmoid", "hardtanh")
_ELEMENTWISE = {
    *(nn.ReLU, nn.ReLU6, nn.SiLU, nn.GELU, nn.ELU, nn.LeakyReLU, nn.Mish, nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh),
    *(nn.Sigmoid, nn.Tanh, nn.Dropout, nn.Dropout2d, F.dropout, F.sigmoid, torch.relu, torch.sigmoid, torch.tanh),
    *(getattr(F, name) for name in _ACTIVATIONS),
    *("relu", "sigmoid", "tanh", "contiguous"),
}
_SPATIAL = {
    *(nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.ZeroPad2d, nn.Upsample),
    *(F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d, F.adaptive_max_pool2d, F.interpolate),
}
_SUMS = {operator.add, torch.add}
_PRODUCTS = {operator.mul, torch.mul}
NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
PARTS = 8


@dataclass(eq=False)
class Bundle:
    """Channels that can only be cut together: from the layers that write them to the layers that read them.

    A unit is the least that can go: a channel, or an attention head.
    """

    units: int
    writers: list[fx.Node] = field(default_factory=list)
    """With those that keep something for each channel, such as norms and depthwise convolutions."""
    readers: list[fx.Node] = field(default_factory=list)
    is_fixed: bool = False
    residual: tuple[fx.Node, fx.Node] | None = None
    """The sum and its shortcut, if this is the last bundle of a residual branch, which then goes with it."""
    name: str = ""

    @property
    def widths(self) -> list[int]:
        """The units that it may keep, in falling eighths."""
        kept = sorted({ceil(self.units * parts / PARTS) for parts in range(1, PARTS + 1)}, reverse=True)
        return [*kept, 0] if self.residual else kept

    @property
    def half(self) -> int:
        return ceil(self.units / 2)


class Stop(NamedTuple):
    """A value that a new head can read: a block's output, or the last hidden channels inside it."""

    node: fx.Node
    block: str
    is_inside: bool


class Anatomy:
    """`bundles` are those that can be cut, in the order of the graph. With `keeps_output`, the output's stay whole."""

    def __init__(self, traced: fx.GraphModule, keeps_output: bool) -> None:
        self.traced, self.nodes = traced, [node for node in traced.graph.nodes if node.op != "output"]
        self.output: fx.Node = traced.graph.output_node().args[0]  # type: ignore[assignment]
        self.carried: dict[fx.Node, Bundle] = {}
        """The bundle that is each value's channels."""
        self._axes: dict[fx.Node, int] = {}
        self._calls = Counter(node.target for node in self.nodes if node.op == "call_module")
        for node in self.nodes:
            self._follow(node)
        self._fix([self.output] if keeps_output else [])
        self.carried = {node: own for node, own in self.carried.items() if own.units > 1 and not own.is_fixed}
        self.bundles = list(dict.fromkeys(self.carried.values()))
        self.ends = self._block_ends()
        """The last value of each block, and the block's name."""
        for bundle in self.bundles:
            bundle.name = self._name(bundle)
        for node in self.nodes:
            self._find_branch(node)

    def module(self, node: fx.Node) -> nn.Module | None:
        return self.traced.get_submodule(str(node.target)) if node.op == "call_module" else None

    def axis(self, node: fx.Node) -> int:
        """Of the channels. Tokens have theirs last."""
        return self._axes.get(node, 2 if len(node.meta["shape"]) == 3 else 1)

    def read_by(self, node: fx.Node) -> Bundle | None:
        bundle = self.carried.get(node.args[0]) if node.op == "call_module" else None  # type: ignore[arg-type]
        return bundle if bundle and node in bundle.readers else None

    def written_by(self, node: fx.Node) -> Bundle | None:
        bundle = self.carried.get(node)
        return bundle if bundle and node in bundle.writers else None

    def stops(self) -> list[Stop]:
        """From the first block that has learnt something, in order."""
        stops, first = [], self.nodes.index(next(node for node in self.nodes if self._mixes(node)))
        for end, block in self.ends.items():
            last = self.nodes.index(end)
            mixers = [node for node in self.nodes[first + 1 : last + 1] if self._mixes(node)]
            if len(mixers) > 1 and self.read_by(mixers[-1]):
                stops.append(Stop(mixers[-1].args[0], block, True))  # type: ignore[arg-type]
            if last > first and (len(mixers) > 1 or end is self.output):
                stops.append(Stop(end, block, False))
            first = max(first, last)
        return stops

    def _mixes(self, node: fx.Node) -> bool:
        module = self.module(node)
        return isinstance(module, nn.Linear) or (isinstance(module, nn.Conv2d) and module.groups == 1)

    def _follow(self, node: fx.Node) -> None:
        """Anything that has no rule here fixes the channels that it reads."""
        if node.meta["shape"] is None:
            if node.users and not (node.target == "size" and node.args[1:] == (0,)):  # It may ask for a width.
                self._fix(node.all_input_nodes)
            return
        module, inputs = self.module(node), node.all_input_nodes
        kind = type(module) if module else node.target
        source = inputs[0] if len(inputs) == 1 and inputs[0] in self.carried else None
        is_shared = module is not None and self._calls[node.target] > 1 and bool(module.state_dict())
        if is_shared or getattr(module, "parametrizations", None):
            self._fix(inputs)
        elif self._mixes(node):
            axis = 1 if isinstance(module, nn.Conv2d) else len(node.meta["shape"]) - 1
            if source and self._axes[source] == axis:
                self.carried[source].readers.append(node)
            else:
                self._fix(inputs)
            self.carried[node], self._axes[node] = Bundle(node.meta["shape"][axis], [node]), axis
        elif source and self._keeps_channels(node, source):
            self.carried[node], self._axes[node] = self.carried[source], self._axes[source]
            if module and module.state_dict():
                self.carried[node].writers.append(node)
            if isinstance(module, Attend):
                self.carried[node].units = node.meta["shape"][2] // module.head_width
        elif kind in _SUMS | _PRODUCTS and self._are_alike(inputs, node):
            self._join(inputs, node)
        else:
            self._fix(inputs)

    def _keeps_channels(self, node: fx.Node, source: fx.Node) -> bool:
        module, before, after = self.module(node), source.meta["shape"], node.meta["shape"]
        kind = type(module) if module else node.target
        if kind in _ELEMENTWISE or kind is Attend:
            return True
        if self._axes[source] != 1:
            return False
        if isinstance(module, nn.Conv2d):
            return module.groups == module.in_channels == module.out_channels
        if kind in (torch.flatten, "flatten", nn.Flatten):
            return after == (before[0], prod(before[1:]))
        if kind in (torch.mean, "mean"):
            over = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim")
            return isinstance(over, tuple | list) and all(axis % len(before) > 1 for axis in over)
        return kind in _SPATIAL or kind in NORMS

    def _are_alike(self, inputs: list[fx.Node], node: fx.Node) -> bool:
        if not all(each in self.carried for each in inputs):
            return False
        shape, axis = node.meta["shape"], self._axes[inputs[0]]
        return all(
            (self._axes[each], len(each.meta["shape"]), each.meta["shape"][axis]) == (axis, len(shape), shape[axis])
            for each in inputs
        )

    def _join(self, inputs: list[fx.Node], node: fx.Node) -> None:
        bundle = self.carried[inputs[0]]
        for other in {self.carried[each] for each in inputs} - {bundle}:
            bundle.writers += other.writers
            bundle.readers += other.readers
            bundle.units, bundle.is_fixed = gcd(bundle.units, other.units), bundle.is_fixed or other.is_fixed
            self.carried.update({value: bundle for value, own in self.carried.items() if own is other})
        self.carried[node], self._axes[node] = bundle, self._axes[inputs[0]]

    def _fix(self, values: list[fx.Node]) -> None:
        for value in values:
            if value in self.carried:
                self.carried[value].is_fixed = True

    def _block_ends(self) -> dict[fx.Node, str]:
        """A block is an outermost module that is no mere list. It ends only where nothing else is still needed."""
        places = {node: place for place, node in enumerate(self.nodes)}
        names = [self.block_of(node) for node in self.nodes]
        ends, needed_until = {}, 0
        for place, node in enumerate(self.nodes):
            is_last = node is self.output
            if is_last or (needed_until <= place and node.meta["shape"] and names[place] not in ("", names[place + 1])):
                ends[node] = "output" if is_last else names[place]
            needed_until = max([needed_until, *(places.get(user, len(places)) for user in node.users)])
        return ends

    @staticmethod
    def block_of(node: fx.Node) -> str:
        stack = node.meta.get("nn_module_stack", {}).values()
        return next((path for path, kind in stack if kind not in (nn.Sequential, nn.ModuleList)), "")

    def _name(self, bundle: Bundle) -> str:
        """Its first writer's, or for a residual stream what its writers' names have in common."""
        paths = [str(node.target) for node in sorted(bundle.writers, key=self.nodes.index) if self._mixes(node)]
        blocks = {self.block_of(node) for node in bundle.writers}
        if len(blocks) == 1 or len(paths) == 1:
            return paths[0]
        shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*(path.split(".") for path in paths), strict=False))
        return (".".join(parts[0] for parts in shared) or paths[0]) + " stream"

    def _find_branch(self, node: fx.Node) -> None:
        if node.target not in _SUMS or len(node.all_input_nodes) != 2:
            return
        for end, shortcut in (node.all_input_nodes, node.all_input_nodes[::-1]):
            if shortcut.meta["shape"] == node.meta["shape"] and shortcut in ancestors(end):
                while not self._mixes(end) and len(end.all_input_nodes) == len(end.users) == 1:
                    end = end.all_input_nodes[0]
                bundle = self.read_by(end)
                if bundle and len(end.users) == 1 and ancestors(shortcut).isdisjoint(bundle.writers):
                    bundle.residual = node, shortcut


def ancestors(node: fx.Node, replaced: dict[fx.Node, fx.Node] | None = None) -> set[fx.Node]:
    """All that a value is computed from, with itself, where some values are `replaced` by others."""
    found, waiting = set(), [node]
    while waiting:
        if (each := waiting.pop()) not in found:
            found.add(each)
            waiting += [replaced[each]] if replaced and each in replaced else each.all_input_nodes
    return found
