"""A plain ResNet (He et al. 2016), the hand-made baseline that a search has to beat."""

from torch import Tensor, nn
from torch.nn import functional as F

from lnas.core.task import Task
from lnas.nn.cell import Fixed
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn


class BasicBlock(nn.Module):
    def __init__(self, source: int, target: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*conv_bn(source, target, 3, stride), nn.ReLU(), *conv_bn(target, target, 3))
        self.shortcut = nn.Sequential(*(conv_bn(source, target, 1, stride) if stride > 1 else []))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.body(x) + self.shortcut(x))


def resnet(task: Task, width: int, blocks: int) -> Network:
    """Three stages of `blocks` blocks. A width of 16 with 3 blocks is ResNet-20."""
    layers = [Fixed(*conv_bn(task.shape[0], width, 3), nn.ReLU())]
    for index in range(3 * blocks):
        stride = 2 if index and index % blocks == 0 else 1
        layers.append(Fixed(BasicBlock(width, width * stride, stride)))
        width *= stride
    return Network(task, layers, linear_head(width, task))
