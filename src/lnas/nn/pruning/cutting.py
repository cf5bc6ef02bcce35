"""Builds the dense network that keeps some units of each bundle."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, fx, nn

from lnas.nn.pruning.anatomy import NORMS, Anatomy, Bundle, ancestors
from lnas.nn.pruning.ranking import Ranking


@dataclass(frozen=True)
class Cut:
    """The network up to `last`. A bundle that `widths` leaves out is whole, and one of width 0 takes its branch."""

    anatomy: Anatomy
    last: fx.Node
    widths: Mapping[Bundle, int]

    @cached_property
    def shortcuts(self) -> dict[fx.Node, fx.Node]:
        """For the sum of each branch that is gone."""
        return dict(bundle.residual for bundle, width in self.widths.items() if bundle.residual and not width)

    @cached_property
    def nodes(self) -> list[fx.Node]:
        needed = ancestors(self.last, self.shortcuts)
        return [node for node in self.anatomy.nodes if node in needed]

    def share(self, bundle: Bundle | None) -> float:
        return 1.0 if bundle is None else self.widths.get(bundle, bundle.units) / bundle.units

    @property
    def features(self) -> int:
        """The channels of the last value."""
        whole = self.last.meta["shape"][self.anatomy.axis(self.last)]
        return round(whole * self.share(self.anatomy.carried.get(self.last)))

    def module(self, node: fx.Node, ranking: Ranking | None) -> nn.Module:
        """Without a ranking it has the right shapes, and weights that are yet to be loaded."""
        anatomy = self.anatomy
        layer = copy.deepcopy((ranking.network if ranking else anatomy.traced).get_submodule(str(node.target)))
        tensors = dict(layer.state_dict())
        if (bundle := anatomy.read_by(node)) and self.share(bundle) < 1:
            if ranking:
                tensors["weight"], offset = ranking.refitted(node, layer, self._kept(bundle, ranking))
                if "bias" in tensors:
                    tensors["bias"] = tensors["bias"] + offset
            else:
                tensors["weight"] = _select(tensors["weight"], 1, bundle, self._kept(bundle, ranking))
        if ranking and isinstance(layer, NORMS) and layer.running_mean is not None:
            tensors["running_mean"] = tensors["running_mean"] - self._offset(node.all_input_nodes[0], ranking)
        if (bundle := anatomy.written_by(node)) and self.share(bundle) < 1:
            kept = self._kept(bundle, ranking)
            tensors = {name: _select(each, 0, bundle, kept) if each.dim() else each for name, each in tensors.items()}
        _resize(layer, tensors)
        return layer.requires_grad_()

    def blocks(self) -> list[list[fx.Node]]:
        """Each begins with the value that it reads, which is the last of the block before."""
        blocks = [self.nodes[:1]]
        for node in self.nodes[1:]:
            blocks[-1].append(node)
            if node in self.anatomy.ends and node is not self.last:
                blocks.append([node])
        return blocks

    def graph(self, nodes: list[fx.Node], ranking: Ranking | None) -> fx.GraphModule:
        """Of one of `blocks`. Its layers have the names that they had."""
        graph, parts = fx.Graph(), dict[Any, Any]()
        values = {nodes[0]: graph.placeholder("x")}
        for node in nodes[1:]:
            if node in self.shortcuts:
                values[node] = values[self.shortcuts[node]]
                continue
            values[node] = graph.node_copy(node, values.__getitem__)
            values[node].meta = {}
            if node.op == "call_module":
                parts[node.target] = self.module(node, ranking)
            elif node.op == "get_attr":
                parts[node.target] = copy.deepcopy(attrgetter(str(node.target))(self.anatomy.traced))
        graph.output(values[nodes[-1]])
        return fx.GraphModule(parts, graph)

    def _kept(self, bundle: Bundle, ranking: Ranking | None) -> Tensor:
        return (ranking.order(bundle) if ranking else torch.arange(bundle.units))[: self.widths[bundle]]

    def _offset(self, node: fx.Node, ranking: Ranking) -> Tensor | float:
        """What a reader without a bias leaves to the norm behind it."""
        bundle, layer = self.anatomy.read_by(node), self.anatomy.module(node)
        if not (bundle and layer) or self.share(bundle) == 1 or layer.bias is not None:
            return 0.0
        return ranking.refitted(node, layer, self._kept(bundle, ranking))[1]


def _select(tensor: Tensor, axis: int, bundle: Bundle, kept: Tensor) -> Tensor:
    return tensor.unflatten(axis, (bundle.units, -1)).index_select(axis, kept).flatten(axis, axis + 1)


def _resize(layer: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if "." not in name:
            old, new = getattr(layer, name), tensor.clone(memory_format=torch.contiguous_format)
            setattr(layer, name, nn.Parameter(new) if isinstance(old, nn.Parameter) else new)
    if isinstance(layer, nn.Conv2d):
        is_depthwise = 1 < layer.groups == layer.in_channels == layer.out_channels
        layer.groups = len(layer.weight) if is_depthwise else layer.groups
        layer.out_channels, layer.in_channels = len(layer.weight), layer.weight.shape[1] * layer.groups
    elif isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = layer.weight.shape
    elif isinstance(layer, NORMS) and tensors:
        layer.num_features = len(next(iter(tensors.values())))
