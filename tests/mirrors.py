"""Operations that a test can plant as the answer: each lets a cell compare an image with one of its mirror images."""

from torch import nn


class Mirror(nn.Module):
    def __init__(self, channels, stride, affine, axis):
        super().__init__()
        self.axis, self.shrink = axis, nn.AvgPool2d(stride)

    def forward(self, x):
        return self.shrink(x.flip(self.axis))
