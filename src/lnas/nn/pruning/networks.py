"""A cut as one of lnas's networks."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from lnas.core.architecture import Edge
from lnas.core.task import Task
from lnas.nn.cell import Gate, Layer, State
from lnas.nn.network import Network
from lnas.nn.pruning.anatomy import NORMS
from lnas.nn.pruning.cutting import Cut
from lnas.nn.pruning.ranking import Ranking

WITHOUT_NORMS = 0.1
"""Of the learning rate. Batch norms undo what a step does to a layer's scale, and without them a rate that suits a
MobileNet destroys the inherited features."""


class Intake(NamedTuple):
    """What the weights were trained on: the sides, and how standard scores of pixels are scaled and shifted."""

    sides: tuple[int, int]
    scale: tuple[float, ...]
    shift: tuple[float, ...]


class Block(Layer):
    def __init__(self, body: fx.GraphModule, edges: Iterable[Edge] = ()) -> None:
        super().__init__()
        self.body, self.edges = body, list(edges)

    def forward(self, state: State, gates: Sequence[Gate]) -> State:
        return state[1], self.body(state[1], gates) if self.edges else self.body(state[1])


class Pool(nn.Module):
    """Over pixels or tokens."""

    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return x.mean([axis for axis in range(1, x.dim()) if axis != self.axis]) if x.dim() > 2 else x


class Stem(Network):
    def prepare(self, images: Tensor) -> Tensor:
        return images


class CutNetwork(Network):
    """Without an `intake` it is a user's own, which gets the images as they are and has its head among its blocks."""

    scale: Tensor
    shift: Tensor

    def __init__(self, task: Task, cut: Cut, blocks: Sequence[Block], intake: Intake | None, frozen: int = 0) -> None:
        pool = Pool(cut.anatomy.axis(cut.last))
        super().__init__(task, blocks[frozen:], nn.Sequential(pool, nn.Linear(cut.features, len(task.classes))))
        self.intake = intake
        if intake:
            self.register_buffer("scale", torch.tensor(intake.scale).view(-1, 1, 1))
            self.register_buffer("shift", torch.tensor(intake.shift).view(-1, 1, 1))
        else:
            self.head = nn.Identity()
        if not any(isinstance(module, NORMS) for module in self.layers.modules()):
            self.rate_factor = WITHOUT_NORMS
        if frozen:
            self.stem = Stem(Task((), ()), blocks[:frozen], nn.Identity()).requires_grad_(False)
        self.train()

    def prepare(self, images: Tensor) -> Tensor:
        if not self.intake:
            return images
        sides, scale = self.intake.sides, self.scale / self.pixel_std
        if (factor := min(images.shape[2] // sides[0], images.shape[3] // sides[1])) > 1:
            images = F.avg_pool2d(images, factor)
        x = torch.addcmul(self.shift - self.pixel_mean * scale, images, scale)  # Grey becomes three bands here.
        return x if x.shape[2:] == sides else F.interpolate(x, sides, mode="bilinear")


def blocks_of(cut: Cut, ranking: Ranking | None) -> list[Block]:
    graphs = [cut.graph(nodes, ranking) for nodes in cut.blocks()]
    return [Block(graph) for graph in graphs if len(graph.graph.nodes) > 2]
