"""The operation table for images. A row maps a name to `factory(channels, stride, affine)`."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Factory = Callable[[int, int, bool], nn.Module]


def conv_bn(source: int, target: int, kernel: int, stride: int = 1, affine: bool = True) -> list[nn.Module]:
    return [nn.Conv2d(source, target, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(target, affine=affine)]


def relu_conv_bn(source: int, target: int, kernel: int = 1, stride: int = 1, affine: bool = True) -> nn.Module:
    return nn.Sequential(nn.ReLU(), *conv_bn(source, target, kernel, stride, affine))


class FactorisedReduction(nn.Module):
    """Halves the resolution with two strided 1×1 convolutions, the second offset by one pixel."""

    def __init__(self, source: int, target: int, affine: bool = True) -> None:
        super().__init__()
        self.even = nn.Conv2d(source, target // 2, 1, 2, bias=False)
        self.odd = nn.Conv2d(source, target - target // 2, 1, 2, bias=False)
        self.norm = nn.BatchNorm2d(target, affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        x = F.relu(x)
        # Shifting, where DARTS slices, keeps the two halves the same size when a side is odd.
        return self.norm(torch.cat([self.even(x), self.odd(F.pad(x, (-1, 1, -1, 1)))], 1))


def _separable(channels: int, stride: int, affine: bool, kernel: int, dilation: int = 1) -> list[nn.Module]:
    depthwise = nn.Conv2d(channels, channels, kernel, stride, dilation * (kernel // 2), dilation, channels, bias=False)
    return [nn.ReLU(), depthwise, *conv_bn(channels, channels, 1, affine=affine)]


def sep_conv(channels: int, stride: int, affine: bool, kernel: int) -> nn.Module:
    return nn.Sequential(*_separable(channels, stride, affine, kernel), *_separable(channels, 1, affine, kernel))


def dil_conv(channels: int, stride: int, affine: bool, kernel: int) -> nn.Module:
    return nn.Sequential(*_separable(channels, stride, affine, kernel, dilation=2))


def nor_conv(channels: int, stride: int, affine: bool, kernel: int) -> nn.Module:
    return relu_conv_bn(channels, channels, kernel, stride, affine)


def conv_1x7_7x1(channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, channels, (1, 7), (1, stride), (0, 3), bias=False),
        nn.Conv2d(channels, channels, (7, 1), (stride, 1), (3, 0), bias=False),
        nn.BatchNorm2d(channels, affine=affine),
    )


def skip_connect(channels: int, stride: int, affine: bool) -> nn.Module:
    return nn.Identity() if stride == 1 else FactorisedReduction(channels, channels, affine)


def identity(channels: int, stride: int, affine: bool) -> nn.Module:
    """PNAS's skip, which differs from that of DARTS when it is strided."""
    return nn.Identity() if stride == 1 else nor_conv(channels, stride, affine, 1)


OPERATIONS: dict[str, Factory] = {
    "skip_connect": skip_connect,
    "identity": identity,
    "avg_pool_3x3": lambda channels, stride, affine: nn.AvgPool2d(3, stride, 1, count_include_pad=False),
    "max_pool_3x3": lambda channels, stride, affine: nn.MaxPool2d(3, stride, 1),
    "sep_conv_3x3": partial(sep_conv, kernel=3),
    "sep_conv_5x5": partial(sep_conv, kernel=5),
    "sep_conv_7x7": partial(sep_conv, kernel=7),
    "dil_conv_3x3": partial(dil_conv, kernel=3),
    "dil_conv_5x5": partial(dil_conv, kernel=5),
    "nor_conv_1x1": partial(nor_conv, kernel=1),
    "nor_conv_3x3": partial(nor_conv, kernel=3),
    "conv_1x7_7x1": conv_1x7_7x1,
    "conv_7x1_1x7": conv_1x7_7x1,  # Its name in genotypes written for the DARTS code.
}
