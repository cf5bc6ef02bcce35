"""A space of networks that run fast on devices: a stem and three stages of blocks, with few and wide layers."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import ClassVar, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.core.architecture import Architecture, Edge
from lnas.core.errors import InputError, suggest
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.blocks import BLOCKS, STEMS, Block, block_work
from lnas.nn.cell import Fixed, Layer
from lnas.nn.cost import Work
from lnas.nn.network import GlobalMaximum, GlobalPool, Network
from lnas.nn.supernet import Supernet
from lnas.spaces.base import Node, Size, Space
from lnas.spaces.mobilenet import MobileLayer

GROUP, SKIP = "layers", "skip"
STAGES, DEPTH = 3, 3
FIRST_LAYER = 3 + STAGES
"""The nodes before it are the shrinking, the stem, the head and the stages' widths."""
SHRINKS = (1, 2, 3, 4, 6, 8, 16)
WIDTHS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384)
"""Whole vectors, since a runtime would pad any others."""
HEADS = {"max": GlobalMaximum, "mean": GlobalPool}
SUPERNET_SIDE = 32


class Shape(NamedTuple):
    """An architecture of this space, by its parts."""

    shrink: int
    """The input is averaged over squares of this side."""
    stem: str
    head: str
    widths: tuple[int, ...]
    layers: tuple[str, ...]
    """`DEPTH` for each stage. After the first stage, the first layer halves the sides and cannot be skipped."""

    def places(self) -> Iterator[tuple[int, int, int]]:
        """Each layer's source width, target width and stride."""
        for index in range(len(self.layers)):
            stage = index // DEPTH
            yield self.widths[stage - reduces(index)], self.widths[stage], 1 + reduces(index)

    def blocks(self, bands: int) -> list[tuple[str, int, int, int]]:
        """The arguments of each `Block`."""
        placed = zip(self.layers, self.places(), strict=True)
        return [(self.stem, bands, self.widths[0], 1), *((name, *place) for name, place in placed if name != SKIP)]

    def work(self, task: Task) -> np.ndarray:
        bands, height, width = task.shape
        sides = max(1, height // self.shrink), max(1, width // self.shrink)
        last, outputs = self.widths[-1], len(task.classes)
        works = [Work(elements=bands * height * width, operators=1)] * (self.shrink > 1)
        works += [Work(elements=bands * sides[0] * sides[1], operators=1)] * 2  # The standard scores.
        for block in self.blocks(bands):
            work, sides = block_work(*block, sides)
            works.append(work)
        works.append(Work(elements=last * sides[0] * sides[1], operators=1))
        works.append(Work((last + 1) * outputs, last * outputs, last * outputs, 0, outputs, operators=1, calls=1))
        return np.asarray(np.sum(works, 0, dtype=float))


def reduces(layer: int) -> bool:
    return layer > 0 and layer % DEPTH == 0


class DeviceNetwork(Network):
    def __init__(self, task: Task, shape: Shape, layers: Sequence[Layer]) -> None:
        head = nn.Sequential(HEADS[shape.head](), nn.Linear(shape.widths[-1], len(task.classes)))
        super().__init__(task, layers, head)
        self.shrink = shape.shrink

    def prepare(self, images: Tensor) -> Tensor:
        if self.shrink > 1:
            images = F.avg_pool2d(images, [min(self.shrink, side) for side in images.shape[2:]])
        return super().prepare(images)


@settings
class DeviceSpace(Space):
    """An architecture gives the input's resolution, the stem, the head, each stage's width and each layer's block.

    A supernet chooses only the blocks. It is `channels` wide at first, and twice as wide at each further stage.
    """

    name: ClassVar[str] = "device"
    smallest: ClassVar[Size] = Size(1, 1)
    largest: ClassVar[Size] = Size(1, 1)
    is_sized: ClassVar[bool] = True

    channels: Count = 16
    cells: Count = 1
    operations: tuple[str, ...] = tuple(BLOCKS)
    stock: bool = True
    """Whether a ResNet of the same budget is trained too, and ships if it validates better."""

    def __post_init__(self) -> None:
        if self.custom or self.cells != 1:
            raise InputError("space=device has its own blocks and searches its depth. Drop space.custom and cells.")
        if unknown := [name for name in self.operations if name not in BLOCKS]:
            raise InputError(f"space.operations: space=device has no {unknown[0]!r}. {suggest(unknown[0], BLOCKS)}")
        if len(set(self.operations)) < len(self.operations) or not self.operations:
            raise InputError("space.operations must name each operation once, and at least one.")

    def layout(self) -> list[Node]:
        options = self._options(self.operations)
        return [Node(GROUP, index + 1, {index: names}) for index, names in enumerate(options)]

    @property
    def player_edges(self) -> list[Edge]:
        return [edge for edge in self.candidates.edges if edge.source >= FIRST_LAYER]

    def encode(self, shape: Shape) -> Architecture:
        names = [f"shrink{shape.shrink}", shape.stem, shape.head, *(f"c{width}" for width in shape.widths)]
        return self.join([Edge(GROUP, at + 1, at, name)] for at, name in enumerate(chain(names, shape.layers)))

    def decode(self, architecture: Architecture) -> Shape:
        names = [edge.operation for edge in architecture.edges]
        widths = tuple(int(name[1:]) for name in names[3:FIRST_LAYER])
        return Shape(int(names[0].removeprefix("shrink")), names[1], names[2], widths, tuple(names[FIRST_LAYER:]))

    def canonical(self, architecture: Architecture) -> Architecture:
        """A stage's skipped layers come last."""
        shape = self.decode(architecture)
        order = sorted(range(len(shape.layers)), key=lambda at: (at // DEPTH, shape.layers[at] == SKIP))
        return self.encode(shape._replace(layers=tuple(shape.layers[at] for at in order)))

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        shape = self.decode(architecture)
        return DeviceNetwork(task, shape, [Fixed(Block(*block)) for block in shape.blocks(task.shape[0])])

    def supernet(self, task: Task) -> Supernet:
        shrink = next((each for each in SHRINKS if max(task.shape[1:]) <= SUPERNET_SIDE * each), SHRINKS[-1])
        widths = tuple(self.channels << stage for stage in range(STAGES))
        shape = Shape(shrink, "pooling", "max", widths, (SKIP,) * STAGES * DEPTH)

        def layer(node: Node, place: tuple[int, int, int]) -> Layer:
            def build(edge: Edge) -> nn.Module:
                return nn.Identity() if edge.operation == SKIP else Block(edge.operation, *place, affine=False)

            return MobileLayer(node.edges()[0], build, residual=False)

        layers = list(map(layer, self.nodes[FIRST_LAYER:], shape.places()))
        network = DeviceNetwork(task, shape, [Fixed(Block(shape.stem, task.shape[0], widths[0], 1)), *layers])
        return Supernet(self.candidates, network, set(self.player_edges))

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        super().check_nodes(group, blocks)
        for (edge,), known in zip(blocks, self._options(tuple(BLOCKS)), strict=True):
            if edge.operation not in known:
                raise InputError(f"Node {edge.target} cannot be {edge.operation}. {suggest(edge.operation, known)}")

    def _check_name(self, name: str, where: str) -> None:
        """Each node has its own choices."""

    def _options(self, blocks: Sequence[str]) -> list[Sequence[str]]:
        # Where the sides stay, a pooled block would be a plain one.
        keeping = [SKIP, *dict.fromkeys("plain" if name == "pooled" else name for name in blocks)]
        layers = [blocks if reduces(index) else keeping for index in range(STAGES * DEPTH)]
        widths = [f"c{width}" for width in WIDTHS]
        return [[f"shrink{each}" for each in SHRINKS], list(STEMS), list(HEADS), *[widths] * STAGES, *layers]
