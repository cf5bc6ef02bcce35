"""The graph cell space of SGAS (Li et al. 2020), for node classification. It needs the `graph` extra."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture
from lnas.core.settings import Count, Fraction, settings
from lnas.core.task import Modality, Task
from lnas.nn.cell import Cell, Fixed, Layer, State
from lnas.nn.geometric import import_geometric
from lnas.nn.network import Network
from lnas.spaces.base import Node, Size
from lnas.spaces.cells import CellSpace


def _geometric() -> Any:
    return import_geometric("space=gnn").nn


class NodeWise(nn.Sequential):
    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:  # type: ignore[override]
        return cast(Tensor, super().forward(x))


class Relative(nn.Module):
    """A linear map of each node beside the maximum or mean of its neighbours' differences from it."""

    def __init__(self, channels: int, aggregation: str) -> None:
        super().__init__()
        self.gather, self.linear = _geometric().SimpleConv(aggregation), nn.Linear(2 * channels, channels)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return cast(Tensor, self.linear(torch.cat([x, self.gather(x, edge_index) - x], 1)))


class EdgeConv(nn.Module):
    """maxⱼ W[xᵢ, xⱼ − xᵢ]. The map is linear, so it is applied once a node and not once an edge."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gather = _geometric().SimpleConv("max")
        self.centre, self.difference = nn.Linear(channels, channels), nn.Linear(channels, channels, bias=False)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        mapped = self.difference(x)
        return cast(Tensor, self.centre(x) + self.gather(mapped, edge_index) - mapped)


class Activated(nn.Module):
    def __init__(self, convolution: nn.Module, channels: int, affine: bool) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, nn.BatchNorm1d(channels, affine=affine)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return cast(Tensor, self.norm(self.convolution(x, edge_index).relu()))


def _row(convolution: Callable[[int], nn.Module]) -> Callable[[int, bool], nn.Module]:
    return lambda channels, affine: Activated(convolution(channels), channels, affine)


GRAPH_OPERATIONS: dict[str, Callable[[int, bool], nn.Module]] = {
    "skip_connect": lambda channels, affine: NodeWise(),
    "linear": _row(lambda c: NodeWise(nn.Linear(c, c))),
    "edge_conv": _row(EdgeConv),
    "mr_conv": _row(lambda c: Relative(c, "max")),
    "gat": _row(lambda c: _geometric().GATConv(c, c)),
    "gcn": _row(lambda c: _geometric().GCNConv(c, c)),
    "gin": _row(lambda c: _geometric().GINConv(nn.Linear(c, c))),
    "sage": _row(lambda c: _geometric().SAGEConv(c, c)),
    "res_sage": _row(lambda c: Relative(c, "mean")),
}


class GraphNetwork(Network):
    """Takes (node features, edge_index, rows) and returns logits for the nodes `rows`."""

    def start(self, inputs: Any) -> State:
        return inputs[0], inputs[0], inputs[1]

    def finish(self, features: Tensor, inputs: Any) -> Tensor:
        return cast(Tensor, self.head(features[inputs[2]]))

    def example(self, task: Task) -> Any:
        node = torch.zeros(1, dtype=torch.long)
        return torch.zeros(1, *task.shape), torch.stack([node, node]), node


@settings
class GraphSpace(CellSpace):
    """An operation's factory takes (channels, affine), and its module takes (x, edge_index)."""

    name: ClassVar[str] = "gnn"
    modality: ClassVar[Modality] = "graphs"
    table: ClassVar[Mapping[str, Callable[..., nn.Module]]] = GRAPH_OPERATIONS
    smallest: ClassVar[Size] = Size(4, 1)
    largest: ClassVar[Size] = Size(512, 5)

    channels: Count = 32
    cells: Count = 1
    operations: tuple[str, ...] = (NONE, *GRAPH_OPERATIONS)
    blocks: Count = 3
    dropout: Fraction = 0.0
    """Before each cell and before the head."""
    input_dropout: Fraction = 0.0

    def layout(self) -> list[Node]:
        return [Node("cell", t, dict.fromkeys(range(t), self.choices), keep=2) for t in range(2, 2 + self.blocks)]

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        width, outputs = size.channels, sorted({edge.target for edge in architecture.edges})

        def adapt(source: int) -> nn.Module:
            linear = nn.Linear(source, width, bias=False)
            return nn.Sequential(nn.Dropout(self.dropout), linear, nn.BatchNorm1d(width, affine=not search))

        stem = nn.Dropout(self.input_dropout), nn.Linear(task.shape[0], width, bias=False), nn.BatchNorm1d(width)
        layers: list[Layer] = [Fixed(*stem, restarts=True)]
        older = newer = width
        for _ in range(size.cells):
            inputs = [adapt(older), adapt(newer)]
            layers.append(
                Cell(inputs, architecture.edges, lambda e: self.operation(e.operation, width, not search), outputs)
            )
            older, newer = newer, width * len(outputs)
        return GraphNetwork(task, layers, nn.Sequential(nn.Dropout(self.dropout), nn.Linear(newer, len(task.classes))))
