"""The mobile space of ProxylessNAS (Cai, Zhu and Han 2019): a chain of 21 inverted-residual layers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar

from torch import nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cell import Fixed, Gate, Layer, State, mix
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn
from lnas.spaces.base import Node, Size, Space

STEM, FIRST, HEAD = 32, 16, 1280
# Each stage's width, number of layers and first stride.
STAGES = ((24, 4, 2), (40, 4, 2), (80, 4, 2), (96, 4, 1), (192, 4, 2), (320, 1, 1))
LAYERS = [(width, stride if i == 0 else 1, i > 0) for width, depth, stride in STAGES for i in range(depth)]
"""Width, stride, and whether the layer keeps its shape, so that it has a residual and may be dropped."""


def _kept(cells: int) -> list[int]:
    """The first layer of each stage, then the second of each, and so on."""
    places = [place for _, depth, _ in STAGES for place in range(depth)]
    return sorted(range(len(LAYERS)), key=places.__getitem__)[:cells]


def mbconv(source: int, target: int, stride: int, affine: bool, expansion: int, kernel: int) -> nn.Module:
    width = source * expansion
    return nn.Sequential(
        *([*conv_bn(source, width, 1, affine=affine), nn.ReLU6()] if expansion > 1 else []),
        nn.Conv2d(width, width, kernel, stride, kernel // 2, groups=width, bias=False),
        nn.BatchNorm2d(width, affine=affine),
        nn.ReLU6(),
        *conv_bn(width, target, 1, affine=affine),
    )


MBCONVS = {f"mbconv{e}_{k}x{k}": partial(mbconv, expansion=e, kernel=k) for e in (3, 6) for k in (3, 5, 7)}


class MobileLayer(Layer):
    def __init__(self, edges: Sequence[Edge], build: Callable[[Edge], nn.Module], residual: bool) -> None:
        super().__init__(edges, build)
        self.residual = residual

    def forward(self, state: State, gates: Sequence[Gate]) -> State:
        x = state[1]
        if self.residual and all(gate is None for gate in gates):
            return x, x
        y = mix(lambda slot: self.operations[slot](x), range(len(gates)), gates)
        return x, x + y if self.residual else y


@settings
class MobileSpace(Space):
    """`channels` is the stem's width, and every other width scales with it. With fewer than 21 `cells`,
    the stages lose their last layers.

    An operation's factory takes (source channels, target channels, stride, affine).
    """

    name: ClassVar[str] = "mobilenet"
    table: ClassVar[Mapping[str, Callable[..., nn.Module]]] = MBCONVS
    smallest: ClassVar[Size] = Size(4, len(STAGES))
    largest: ClassVar[Size] = Size(STEM, len(LAYERS))

    channels: Count = STEM
    cells: Count = len(LAYERS)
    operations: tuple[str, ...] = (NONE, *MBCONVS)

    def layout(self) -> list[Node]:
        nodes = []
        for index, (_, _, residual) in enumerate(LAYERS):
            names = [name for name in self.choices if residual or name != NONE]
            nodes.append(Node("layers", index + 1, {index: names if index in _kept(self.cells) else [NONE]}))
        return nodes

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        super().check_nodes(group, blocks)
        for (edge,), (_, _, residual) in zip(blocks, LAYERS, strict=True):
            if edge.operation == NONE and not residual:
                raise InputError(f"Layer {edge.target} changes the shape, so it cannot be none.")

    def check_size(self, size: Size, section: str) -> None:
        super().check_size(size, section)
        if size.cells > len(LAYERS):
            raise InputError(f"{section}.cells={size.cells}: space={self.name} has at most {len(LAYERS)} layers.")

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        def scaled(width: int) -> int:
            return round(width * size.channels / STEM)

        def layer(index: int, source: int, target: int, stride: int, residual: bool) -> Layer:
            edges = [edge for edge in architecture.edges if edge.source == index and index in _kept(size.cells)]
            return MobileLayer(
                edges, lambda e: self.operation(e.operation, source, target, stride, not search), residual
            )

        source = scaled(FIRST)
        stem = [*conv_bn(task.shape[0], size.channels, 3, 2), nn.ReLU6()]
        layers: list[Layer] = [Fixed(*stem, mbconv(size.channels, source, 1, True, expansion=1, kernel=3))]
        for index, (width, stride, residual) in enumerate(LAYERS):
            layers.append(layer(index, source, scaled(width), stride, residual))
            source = scaled(width)
        layers.append(Fixed(*conv_bn(source, scaled(HEAD), 1), nn.ReLU6()))
        return Network(task, layers, linear_head(scaled(HEAD), task))
