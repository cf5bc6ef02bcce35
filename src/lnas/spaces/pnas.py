"""The PNAS space (Liu et al. 2018): one cell type for both strides, made of blocks that add two operations."""

from typing import ClassVar

from torch import nn

from lnas.core.architecture import Architecture
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cell import Fixed
from lnas.nn.network import Network
from lnas.spaces.base import Node, Size
from lnas.spaces.cells import IMAGENET_HALVINGS, CellSpace, Stack, Stem, stem_halvings

MOBILE_STEM, MOBILE_DROPOUT = 32, 0.5


@settings
class PnasSpace(CellSpace):
    """`channels` is the paper's F, and `cells` is 3N."""

    name: ClassVar[str] = "pnas"
    largest: ClassVar[Size] = Size(48, 9)

    channels: Count = 24
    cells: Count = 6
    operations: tuple[str, ...] = (
        "sep_conv_3x3",
        "sep_conv_5x5",
        "sep_conv_7x7",
        "conv_1x7_7x1",
        "identity",
        "avg_pool_3x3",
        "max_pool_3x3",
        "dil_conv_3x3",
    )
    blocks: Count = 5
    stem: Stem = "auto"

    def layout(self) -> list[Node]:
        targets = range(2, 2 + self.blocks)
        return [Node("cell", t, dict.fromkeys(range(t), self.choices), keep=2, repeats=True) for t in targets]

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        stack = Stack(self, architecture, task, affine=not search)
        colours, width, halvings = task.shape[0], size.channels, stem_halvings(self.stem, task)
        if imagenet := halvings == IMAGENET_HALVINGS:
            stem = Fixed(nn.Conv2d(colours, MOBILE_STEM, 3, 2, bias=False), nn.BatchNorm2d(MOBILE_STEM), restarts=True)
            stack.add(stem, MOBILE_STEM, restarts=True)
            stack.sides = ((task.shape[1] - 1) // 2, (task.shape[2] - 1) // 2)
            for share in (4, 2):
                stack.add_cell("cell", max(2, width // share), reduces=True)
        else:
            stack.add_cifar_stem(width, halvings)
        stack.add_cells(("cell", "cell"), width, size.cells, imagenet, auxiliary)
        stack.layers.append(Fixed(nn.ReLU()))
        return stack.network(MOBILE_DROPOUT if imagenet else 0.0)
