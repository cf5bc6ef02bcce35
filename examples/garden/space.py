from typing import ClassVar

from torch import nn

from lnas import Architecture, Edge
from lnas.core.settings import settings
from lnas.core.task import Task
from lnas.nn.cell import Cell, Fixed, Layer
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn
from lnas.spaces.base import Node, Size, Space


@settings
class ChainSpace(Space):
    """A cell is three operations in a row."""

    name: ClassVar[str] = "chain"
    smallest: ClassVar[Size] = Size(4, 1)
    largest: ClassVar[Size] = Size(64, 4)

    def layout(self) -> list[Node]:
        return [Node("cell", target, {target - 1: self.choices}) for target in (1, 2, 3)]

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        def operation(edge: Edge) -> nn.Module:
            return self.operation(edge.operation, size.channels, 1, not search)

        layers: list[Layer] = [Fixed(*conv_bn(task.shape[0], size.channels, 3))]
        layers += [Cell([nn.Identity()], architecture.edges, operation, outputs=[3]) for _ in range(size.cells)]
        return Network(task, layers, linear_head(size.channels, task))
