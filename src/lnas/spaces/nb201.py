"""The NAS-Bench-201 space (Dong and Yang 2020): one cell of four nodes, with an operation on each of six edges."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cell import Cell, Fixed, Layer
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn, relu_conv_bn
from lnas.spaces.base import Block, Node, Size, Space

STAGES, OUTPUT = 3, 3


class ResidualBlock(nn.Module):
    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        self.body = nn.Sequential(relu_conv_bn(source, target, 3, 2), relu_conv_bn(target, target, 3))
        self.shortcut = nn.Sequential(nn.AvgPool2d(2, ceil_mode=True), nn.Conv2d(source, target, 1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


@settings
class NB201Space(Space):
    """`cells` counts the cells of all three stages."""

    name: ClassVar[str] = "nb201"
    largest: ClassVar[Size] = Size(16, 15)

    channels: Count = 16
    cells: Count = 15
    operations: tuple[str, ...] = (NONE, "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3")

    def layout(self) -> list[Node]:
        return [Node("cell", target, dict.fromkeys(range(target), self.choices)) for target in range(1, OUTPUT + 1)]

    def assemble(self, blocks: Sequence[Block]) -> Architecture:
        """A node that is not chosen yet passes the one before it on, so that a table has the cell."""
        rest = (
            [Edge("cell", target, source, "skip_connect" if source == target - 1 else NONE) for source in range(target)]
            for target in range(len(blocks) + 1, OUTPUT + 1)
        )
        return self.join([*blocks, *rest])

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        def cell(width: int) -> Cell:
            return Cell(
                [nn.Identity()],
                architecture.edges,
                lambda edge: self.operation(edge.operation, width, 1, not search),
                [OUTPUT],
            )

        width = size.channels
        layers: list[Layer] = [Fixed(*conv_bn(task.shape[0], width, 3))]
        for stage in range(STAGES):
            if stage:
                layers.append(Fixed(ResidualBlock(width, 2 * width)))
                width *= 2
            layers += [cell(width) for _ in range(stage, size.cells, STAGES)]
        layers.append(Fixed(nn.BatchNorm2d(width), nn.ReLU()))
        return Network(task, layers, linear_head(width, task))
