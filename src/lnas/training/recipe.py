"""How a network is trained."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import nn

from lnas.core.settings import Fraction, Natural, NonNegative, Positive, Probability, Share, settings
from lnas.training.muon import Muon

Optimizer = Literal["sgd", "nesterov", "adam", "adamw", "muon"]


@settings
class Recipe:
    """An optimiser, its schedule, regularisation and the data that a network trains on."""

    optimizer: Optimizer = "sgd"
    """`muon` is Muon for the convolutions that mix channels, and AdamW for the rest."""
    learning_rate: Positive = 0.05
    final_learning_rate: NonNegative = 0.0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    ramp_epochs: Natural = 0
    """Over which the rate rises at the start, an epoch at a time."""
    ramp_share: Fraction = 0.0
    """The share of the training over which it rises step by step."""
    momentum: Fraction = 0.9
    """For Adam, its first β."""
    weight_decay: NonNegative = 3e-4
    clip: NonNegative = 5.0
    """The largest gradient norm. 0 turns clipping off."""
    label_smoothing: Fraction = 0.0
    auxiliary_weight: NonNegative = 0.0
    """Of the auxiliary head's loss. 0 builds none."""
    drop_path: Fraction = 0.0
    """The chance of dropping an operation's output for an example, reached linearly by the last epoch."""
    cutout: Probability = 0.0
    """The square's side, as a share of the image's."""
    jitter: Probability = 0.0
    """The strength of colour jitter."""
    batch_size: Annotated[int, Field(ge=1)] | None = None
    """Over all devices. None takes `data.batch_size`."""
    valid_fraction: Fraction = 0.1
    """The share of the training set that is held out, unless the data has a validation split of its own."""
    subsample: Share = 1.0
    """The share of each class that is used at all."""
    keep_best: bool = False
    """End with the weights of the epoch that validated best, not the last."""

    def rate(self, epoch: float, epochs: int) -> float:
        progress = epoch / epochs
        shares = {"cosine": (1 + math.cos(math.pi * progress)) / 2, "linear": 1 - progress, "constant": 1}
        rate = self.final_learning_rate + (self.learning_rate - self.final_learning_rate) * shares[self.schedule]
        if progress < self.ramp_share:
            rate *= 0.05 + 0.95 * progress / self.ramp_share
        return rate * min(1, (int(epoch) + 1) / max(self.ramp_epochs, 1))

    def build_optimizer(self, parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        betas = self.momentum, 0.999
        if self.optimizer == "adam":
            return torch.optim.Adam(parameters, self.learning_rate, betas, weight_decay=self.weight_decay, foreach=True)
        if self.optimizer in ("adamw", "muon"):
            parameters = list(parameters)
            # A CPU has no `foreach` kernels. On a GPU, a fused step would unscale float16's gradients after clipping.
            fused = parameters[0].is_cpu or None
            kind = Muon if self.optimizer == "muon" else torch.optim.AdamW
            return kind(parameters, self.learning_rate, betas, weight_decay=self.weight_decay, fused=fused)
        nesterov = self.optimizer == "nesterov" and self.momentum > 0
        return torch.optim.SGD(
            parameters, self.learning_rate, self.momentum, 0, self.weight_decay, nesterov, foreach=True
        )


class Schedule(torch.optim.lr_scheduler.LRScheduler):
    """Takes the rate from a function of the training's progress, so that there is no state to restore."""

    def __init__(self, optimizer: torch.optim.Optimizer, rate: Callable[[], float]) -> None:
        self.rate = rate
        super().__init__(optimizer)

    def step(self, epoch: int | None = None) -> None:
        self._last_lr: list[Any] = [self.rate()] * len(self.optimizer.param_groups)
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {}
