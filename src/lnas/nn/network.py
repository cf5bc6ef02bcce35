"""One skeleton for every network, searched or final: layers, a head, and an auxiliary head while training."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from lnas.core.architecture import Edge
from lnas.core.task import Task
from lnas.nn.cell import Gate, Layer, State
from lnas.nn.isolation import isolated
from lnas.tasks import objective_of


class Network(nn.Module):
    """Takes images from 0 to 1 and returns logits or numbers. Its gates follow `edges`: each layer's edges in turn.

    `auxiliary` is a head and the index of the layer whose output it reads.
    """

    pixel_mean: Tensor
    pixel_std: Tensor
    auxiliary: nn.Module | None
    tap: int | None
    stem: "Network | None"
    """Leading layers, which an `Executor` runs apart for as long as their weights are frozen."""
    rate_factor = 1.0
    """Multiplies a recipe's learning rate."""
    is_compiled = True
    """False where the engine is known to have no part."""
    blueprint: dict[str, Any] | None = None
    """What a space builds it from, in plain types. A checkpoint keeps it."""

    def __init__(
        self, task: Task, layers: Sequence[Layer], head: nn.Module, auxiliary: tuple[nn.Module, int] | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("pixel_mean", torch.tensor(task.mean or (0.0,)).view(-1, 1, 1))
        self.register_buffer("pixel_std", torch.tensor(task.std or (1.0,)).view(-1, 1, 1))
        finished = objective_of(task).head
        self.layers, self.head = nn.ModuleList(layers), finished(isolated(head))
        self.auxiliary, self.tap = (finished(isolated(auxiliary[0])), auxiliary[1]) if auxiliary else (None, None)
        self.stem = None
        self.edges: list[Edge] = [edge for layer in layers for edge in layer.edges]
        self.offsets = list(accumulate((len(layer.edges) for layer in layers), initial=0))

    @property
    def operations(self) -> list[nn.Module]:
        return [operation for layer in self.layers for operation in cast(Layer, layer).operations]

    @property
    def output_bias(self) -> str | None:
        """The name of the weight that is added to the outputs last, if the head ends in one."""
        name, last = list(self.head.named_modules(prefix="head"))[-1]
        return f"{name}.bias" if isinstance(last, nn.Linear) and last.bias is not None else None

    def forward(self, inputs: Any, gates: Sequence[Gate] | None = None) -> Tensor:
        return self.finish(self.features(self.start(inputs), gates)[-1], inputs)

    def start(self, inputs: Any) -> State:
        x = self.prepare(inputs)
        x = x if self.stem is None else self.stem(x)
        return x, x

    def prepare(self, images: Tensor) -> Tensor:
        return (images - self.pixel_mean) / self.pixel_std

    @property
    def has_frozen_stem(self) -> bool:
        return self.stem is not None and _is_frozen(self.stem)

    def train(self, mode: bool = True) -> Self:
        """The norms of frozen layers keep their statistics."""
        super().train(mode)
        for part in (self.stem, self.layers):
            if part is not None and _is_frozen(part):
                part.eval()
        return self

    def advance(self, index: int, state: State, gates: Sequence[Gate]) -> State:
        return cast(State, self.layers[index](state, gates[self.offsets[index] : self.offsets[index + 1]]))

    def features(self, state: State, gates: Sequence[Gate] | None = None) -> list[Tensor]:
        """The last layer's output, preceded in training by what the auxiliary head reads."""
        gates = [1.0] * len(self.edges) if gates is None else gates
        tapped = []
        for index in range(len(self.layers)):
            state = self.advance(index, state, gates)
            if index == self.tap and self.training:
                tapped.append(state[1])
        return [*tapped, state[1]]

    def finish(self, features: Tensor, inputs: Any) -> Tensor:
        return cast(Tensor, self.head(features))

    def example(self, task: Task) -> Any:
        """One input, to count multiply-adds on."""
        return torch.zeros(1, *task.shape)

    def add_auxiliary(self, task: Task) -> None:
        """The auxiliary head of DARTS, at two thirds of the layers."""
        tap, state = max(0, 2 * len(self.layers) // 3 - 1), self.start(self.example(task))
        with torch.no_grad():
            for index in range(tap + 1):
                state = self.eval().advance(index, state, [1.0] * len(self.edges))
        _, width, rows, columns = state[1].shape
        self.auxiliary = objective_of(task).head(auxiliary_head(width, (rows, columns), task, imagenet=False))
        self.tap = tap
        self.train()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The auxiliary head is optional: it is kept only if both the network and the weights have one."""
        saved = [name for name in state if name.startswith(f"{prefix}auxiliary.")]
        if not saved:
            self.auxiliary = self.tap = None
        for name in saved if self.auxiliary is None else []:
            del state[name]
        super()._load_from_state_dict(state, prefix, *rest)


def _is_frozen(module: nn.Module) -> bool:
    return {weight.requires_grad for weight in module.parameters()} == {False}


class GlobalPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean((2, 3))


class GlobalMaximum(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax((2, 3))


def linear_head(width: int, task: Task, dropout: float = 0.0) -> nn.Module:
    return nn.Sequential(GlobalPool(), nn.Dropout(dropout), nn.Linear(width, len(task.classes)))


def auxiliary_head(width: int, sides: tuple[int, int], task: Task, imagenet: bool) -> nn.Module:
    """The head of DARTS. Its pool leaves 2×2 of the paper's feature map; an adaptive one does so for any other."""
    side, stride = (7, 2) if imagenet else (8, 3)
    return nn.Sequential(
        nn.ReLU(),
        nn.AvgPool2d(5, stride) if sides == (side, side) else nn.AdaptiveAvgPool2d(2),
        nn.Conv2d(width, 128, 1, bias=False),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Conv2d(128, 768, 2, bias=False),
        nn.Identity() if imagenet else nn.BatchNorm2d(768),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(768, len(task.classes)),
    )
