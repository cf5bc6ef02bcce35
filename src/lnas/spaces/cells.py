"""What the spaces of NASNet's family share: cells that read the last two layers and concatenate their nodes."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Literal

from torch import nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.settings import settings
from lnas.core.task import Task
from lnas.nn.cell import Cell, Fixed, Layer
from lnas.nn.network import Network, auxiliary_head, linear_head
from lnas.nn.operations import FactorisedReduction, conv_bn, relu_conv_bn
from lnas.spaces.base import Space

Stem = Literal["auto", "cifar", "imagenet", "either"]
IMAGENET_HALVINGS = 3
WHOLE_SIDE, CELL_SIDE, THINNEST = 40, 24, 8
"""`stem=auto` leaves an image whole up to a square of the first side, as for CIFAR. It halves a larger one until it is
no larger than a square of the second side, or would be thinner than the third."""
LARGE_SIDE = 96
"""From this side on, `stem=either` is ImageNet's, and below it CIFAR's."""


def stem_halvings(stem: Stem, task: Task) -> int:
    height, width = task.shape[1:]
    if stem == "auto":
        return sum(
            height * width > max(WHOLE_SIDE, CELL_SIDE * 2**done) ** 2
            and min(height, width) >= THINNEST * 2 ** (done + 1)
            for done in range(IMAGENET_HALVINGS)
        )
    is_imagenet = stem == "imagenet" or (stem == "either" and min(height, width) >= LARGE_SIDE)
    return IMAGENET_HALVINGS if is_imagenet else 0


def reductions(cells: int) -> tuple[int, int]:
    return cells // 3, 2 * cells // 3


@settings
class CellSpace(Space):
    """Its nodes are interchangeable, and a cell may have any number of them."""

    grows: ClassVar[bool] = True

    def canonical(self, architecture: Architecture) -> Architecture:
        """The least of the numberings of each cell's nodes."""
        if architecture.omitted:
            return architecture
        cells = ([edge for edge in architecture.edges if edge.group == group] for group in architecture.groups)
        return self.join(min(_numberings(edges, {0: 0, 1: 1})) for edges in cells)

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        for target, block in enumerate(blocks, start=2):
            if block[0].target != target or len(block) != 2 or all(edge.operation == NONE for edge in block):
                raise InputError(f"Node {target} of the {group} cell needs two edges, not both of them none.")


def _numberings(edges: Sequence[Edge], numbers: dict[int, int]) -> Iterator[tuple[Edge, ...]]:
    waiting = {edge.target for edge in edges} - set(numbers)
    ready = {
        node: sorted(Edge(e.group, len(numbers), numbers[e.source], e.operation) for e in edges if e.target == node)
        for node in waiting
        if all(e.source in numbers for e in edges if e.target == node)
    }
    if not ready:
        yield ()
    # Only a node with the least block can start the least numbering, so the search branches on ties alone.
    for node, block in ready.items():
        if block == min(ready.values()):
            for rest in _numberings(edges, numbers | {node: len(numbers)}):
                yield (*block, *rest)


class Stack:
    """Stacks cells on a stem, keeping track of the widths and resolutions that each next cell reads."""

    def __init__(self, space: Space, architecture: Architecture, task: Task, affine: bool, parts: int = 1) -> None:
        self.space, self.architecture, self.task, self.affine, self.parts = space, architecture, task, affine, parts
        self.layers: list[Layer] = []
        self.widths = (task.shape[0], task.shape[0])
        self.sides = (task.shape[1], task.shape[2])
        self.older_is_larger = False
        self.auxiliary: tuple[nn.Module, int] | None = None

    def add(self, layer: Layer, width: int, halvings: int = 0, restarts: bool = False) -> None:
        self.layers.append(layer)
        self.widths = (width if restarts else self.widths[1], width)
        self.sides = (-(-self.sides[0] // 2**halvings), -(-self.sides[1] // 2**halvings))
        self.older_is_larger = halvings > 0 and not restarts

    def add_cifar_stem(self, channels: int, halvings: int) -> None:
        """Three times as wide as the first cell. It halves the image at most twice."""
        colours, width = self.task.shape[0], 3 * channels
        if halvings == 2:
            layers = [*conv_bn(colours, channels, 3, 2), nn.ReLU(), *conv_bn(channels, width, 3, 2)]
        else:
            layers = conv_bn(colours, width, 3, 1 + halvings)
        self.add(Fixed(*layers, restarts=True), width, halvings, restarts=True)

    def add_cell(self, group: str, channels: int, reduces: bool) -> None:
        edges = [edge for edge in self.architecture.edges if edge.group == group]
        outputs = sorted({e.target for e in edges if (group, e.target) not in self.architecture.omitted})
        older = FactorisedReduction if self.older_is_larger else relu_conv_bn
        cell = Cell(
            [
                older(self.widths[0], channels, affine=self.affine),
                relu_conv_bn(self.widths[1], channels, affine=self.affine),
            ],
            edges,
            lambda edge: self.space.operation(
                edge.operation, channels // self.parts, 2 if reduces and edge.source < 2 else 1, self.affine
            ),
            outputs,
            reduces=reduces,
            parts=self.parts,
        )
        self.add(cell, channels * len(outputs), int(reduces))

    def add_cells(self, groups: tuple[str, str], channels: int, cells: int, imagenet: bool, auxiliary: bool) -> None:
        """The cells at one and two thirds of the depth reduce, and the auxiliary head reads the second of them."""
        for index in range(cells):
            reduces = index in reductions(cells)
            channels *= 1 + reduces
            self.add_cell(groups[reduces], channels, reduces)
            if auxiliary and index == reductions(cells)[1]:
                self.auxiliary = auxiliary_head(self.widths[1], self.sides, self.task, imagenet), len(self.layers) - 1

    def network(self, dropout: float = 0.0) -> Network:
        return Network(self.task, self.layers, linear_head(self.widths[1], self.task, dropout), self.auxiliary)
