from torch import nn


def bottleneck(channels: int, stride: int, affine: bool) -> nn.Module:
    """An operation keeps its channels, and halves the sides (rounding up) at stride 2."""
    return nn.Sequential(
        nn.ReLU(),
        nn.Conv2d(channels, 2 * channels, 1, bias=False),
        nn.ReLU(),
        nn.Conv2d(2 * channels, channels, 3, stride, 1, bias=False),
        nn.BatchNorm2d(channels, affine=affine),
    )
