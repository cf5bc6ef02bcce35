"""The DARTS space (Liu, Simonyan and Yang 2019): a normal and a reduction cell, two edges into each node."""

from typing import Any, ClassVar

from torch import nn

from lnas.core.architecture import NONE, Architecture
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cell import Fixed
from lnas.nn.network import Network
from lnas.nn.operations import conv_bn
from lnas.spaces.base import Node, Size
from lnas.spaces.cells import IMAGENET_HALVINGS, CellSpace, Stack, Stem, stem_halvings

GROUPS = ("normal", "reduce")


@settings
class DartsSpace(CellSpace):
    name: ClassVar[str] = "darts"
    largest: ClassVar[Size] = Size(36, 20)

    channels: Count = 16
    cells: Count = 8
    operations: tuple[str, ...] = (
        NONE,
        "max_pool_3x3",
        "avg_pool_3x3",
        "skip_connect",
        "sep_conv_3x3",
        "sep_conv_5x5",
        "dil_conv_3x3",
        "dil_conv_5x5",
    )
    blocks: Count = 4
    partial_channels: Count = 1
    """Above 1, the channels that bypass the operations carry the network, and hide what any of them is worth."""
    normalise_pools: bool = True
    """In a supernet, as in DARTS. A max pool is otherwise credited for the mean that it adds to its node."""
    stem: Stem = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.channels % self.partial_channels:
            raise InputError(
                f"space.channels={self.channels} must be a multiple of space.partial_channels={self.partial_channels}."
            )

    def layout(self) -> list[Node]:
        return [
            Node(group, target, dict.fromkeys(range(target), self.choices), keep=2)
            for group in GROUPS
            for target in range(2, 2 + self.blocks)
        ]

    def operation(self, name: str, *arguments: Any) -> nn.Module:
        operation, (channels, _, affine) = super().operation(name, *arguments), arguments
        # Only a supernet's norms are not affine.
        if self.normalise_pools and not affine and isinstance(operation, nn.MaxPool2d | nn.AvgPool2d):
            return nn.Sequential(operation, nn.BatchNorm2d(channels, affine=False))
        return operation

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        stack = Stack(self, architecture, task, affine=not search, parts=self.partial_channels if search else 1)
        colours, width, halvings = task.shape[0], size.channels, stem_halvings(self.stem, task)
        if imagenet := halvings == IMAGENET_HALVINGS:
            first = Fixed(*conv_bn(colours, width // 2, 3, 2), nn.ReLU(), *conv_bn(width // 2, width, 3, 2))
            stack.add(first, width, halvings=2)
            stack.add(Fixed(nn.ReLU(), *conv_bn(width, width, 3, 2)), width, halvings=1)
        else:
            stack.add_cifar_stem(width, halvings)
        stack.add_cells(GROUPS, width, size.cells, imagenet, auxiliary)
        return stack.network()
