"""The blocks of the device space. Each is a list of convolutions, from which both its module and its work follow."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.nn.cost import Work, convolution_work

Sides = tuple[int, int]


class Convolution(NamedTuple):
    """With its batch norm."""

    source: int
    target: int
    kernel: int = 3
    stride: int = 1
    groups: int = 1
    activates: bool = False
    pools: bool = False
    """Whether a max pool then halves the sides."""

    def modules(self, affine: bool) -> list[nn.Module]:
        source, target, kernel, stride, groups = self[:5]
        layers = [
            nn.Conv2d(source, target, kernel, stride, kernel // 2, groups=groups, bias=False),
            nn.BatchNorm2d(target, affine=affine),
        ]
        # A runtime merges a ReLU into the convolution just before it, so the pool comes last.
        return [*layers, *([nn.ReLU()] * self.activates), *([nn.MaxPool2d(2, ceil_mode=True)] * self.pools)]

    def work(self, sides: Sides) -> tuple[np.ndarray, Sides]:
        """And the output's sides."""
        sides, taps = reduced(sides, self.stride), self.kernel**2
        pixels = sides[0] * sides[1]
        work = convolution_work(self.source, self.target, taps, pixels, self.groups)
        total = np.array(work._replace(params=(self.source // self.groups * taps + 2) * self.target), float)
        if self.pools:
            return total + Work(elements=self.target * pixels, operators=1), reduced(sides, 2)
        return total, sides


class Design(NamedTuple):
    body: Sequence[Convolution]
    shortcut: Literal["identity", "projection"] | None = "identity"
    """An identity is there only where the shape stays. A projection takes its place elsewhere."""
    activates: bool = True
    """Whether a ReLU follows the sum."""


def reduced(sides: Sides, stride: int) -> Sides:
    return -(-sides[0] // stride), -(-sides[1] // stride)


def _plain(source: int, target: int, stride: int) -> Design:
    return Design([Convolution(source, target, 3, stride)])


def _pooled(source: int, target: int, stride: int) -> Design:
    """As `plain`, but it reduces by a max pool, as VGG does."""
    if stride == 1:
        return _plain(source, target, stride)
    return Design([Convolution(source, target, activates=True, pools=True)], activates=False)


def _residual(source: int, target: int, stride: int) -> Design:
    """ResNet's basic block (He et al. 2016)."""
    return Design([Convolution(source, target, 3, stride, activates=True), Convolution(target, target)], "projection")


def _separable(source: int, target: int, stride: int) -> Design:
    return Design([Convolution(source, source, 3, stride, groups=source), Convolution(source, target, 1)])


def _fused(source: int, target: int, stride: int) -> Design:
    """EfficientNetV2's (Tan and Le 2021)."""
    body = [Convolution(source, 2 * target, 3, stride, activates=True), Convolution(2 * target, target, 1)]
    return Design(body, activates=False)


def _inverted(source: int, target: int, stride: int) -> Design:
    """MobileNetV2's (Sandler et al. 2018), expanded three times."""
    wide = 3 * source
    body = [Convolution(source, wide, 1, activates=True), Convolution(wide, wide, 3, stride, wide, activates=True)]
    return Design([*body, Convolution(wide, target, 1)], activates=False)


def _stem(stride: int, pools: bool) -> Callable[[int, int, int], Design]:
    def design(source: int, target: int, _: int) -> Design:
        return Design([Convolution(source, target, 3, stride, activates=True, pools=pools)], None, activates=False)

    return design


BLOCKS = {
    design.__name__.removeprefix("_"): design for design in (_plain, _separable, _residual, _fused, _inverted, _pooled)
}
STEMS = {"pooling": _stem(1, True), "strided": _stem(2, False), "both": _stem(2, True), "full": _stem(1, False)}
"""By how they reduce the sides, which is 2, 2, 4 and 1 times."""


def _parts(name: str, source: int, target: int, stride: int) -> tuple[Design, list[Convolution] | None]:
    """With the shortcut's convolutions, or None if it has no shortcut."""
    design = (BLOCKS | STEMS)[name](source, target, stride)
    if design.shortcut and source == target and stride == 1:
        return design, []
    return design, [Convolution(source, target, 1, stride)] if design.shortcut == "projection" else None


class Block(nn.Module):
    def __init__(self, name: str, source: int, target: int, stride: int, affine: bool = True) -> None:
        super().__init__()
        design, shortcut = _parts(name, source, target, stride)
        self.body, self.activates = _chain(design.body, affine), design.activates
        self.shortcut = None if shortcut is None else _chain(shortcut, affine)

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(x) if self.shortcut is None else self.body(x) + self.shortcut(x)
        return F.relu(y) if self.activates else y


def _chain(convolutions: Sequence[Convolution], affine: bool) -> nn.Sequential:
    return nn.Sequential(*(module for convolution in convolutions for module in convolution.modules(affine)))


@cache
def block_work(name: str, source: int, target: int, stride: int, sides: Sides) -> tuple[Work, Sides]:
    """And the output's sides. A search prices thousands of networks, which it would take minutes to build."""
    design, shortcut = _parts(name, source, target, stride)
    works, after = [convolution.work(sides)[0] for convolution in shortcut or []], sides
    for convolution in design.body:
        work, after = convolution.work(after)
        works.append(work)
    summing = Work() if shortcut is None else Work(elements=target * after[0] * after[1], operators=1)
    return Work(*(sum(works) + np.array(summing))), after
