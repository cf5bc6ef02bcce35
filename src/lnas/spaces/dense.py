"""A Dense-like space. The Diversity paper names one without defining it, so this definition is ours.

A cell is a dense block. Node 0 is a 1×1 transition of the last cell's output. Node t applies one operation to
node t − 1 and adds any subset of the nodes before that. The output concatenates all nodes, node 0 included.
"""

from typing import ClassVar

from torch import nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cell import Cell, Fixed, Layer
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn, relu_conv_bn
from lnas.spaces.base import Node, Size, Space
from lnas.spaces.cells import reductions

LINKS = (NONE, "skip_connect")


@settings
class DenseSpace(Space):
    name: ClassVar[str] = "dense"
    grows: ClassVar[bool] = True
    largest: ClassVar[Size] = Size(48, 9)

    channels: Count = 24
    cells: Count = 6
    operations: tuple[str, ...] = (
        "nor_conv_1x1",
        "nor_conv_3x3",
        "sep_conv_3x3",
        "sep_conv_5x5",
        "dil_conv_3x3",
        "avg_pool_3x3",
        "max_pool_3x3",
    )
    blocks: Count = 5

    def layout(self) -> list[Node]:
        targets = range(1, 1 + self.blocks)
        return [Node("cell", t, dict.fromkeys(range(t - 1), LINKS) | {t - 1: self.choices}) for t in targets]

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        for target, block in enumerate(blocks, start=1):
            if [edge[1:3] for edge in block] != [(target, source) for source in range(target)]:
                raise InputError(f"Node {target} of a dense cell needs one edge from each node before it.")

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        nodes = range(architecture.edges[-1].target + 1)

        def cell(source: int, width: int, reduces: bool) -> Cell:
            transition = relu_conv_bn(source, width, affine=not search)
            return Cell(
                [nn.Sequential(transition, nn.AvgPool2d(2, ceil_mode=True)) if reduces else transition],
                architecture.edges,
                lambda edge: self.operation(edge.operation, width, 1, not search),
                nodes,
            )

        width, source = size.channels, 2 * size.channels
        layers: list[Layer] = [Fixed(*conv_bn(task.shape[0], source, 3))]
        for index in range(size.cells):
            reduces = index in reductions(size.cells)
            width *= 1 + reduces
            layers.append(cell(source, width, reduces))
            source = width * len(nodes)
        layers.append(Fixed(nn.BatchNorm2d(source), nn.ReLU()))
        return Network(task, layers, linear_head(source, task))
