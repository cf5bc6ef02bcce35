"""Collects what a task's metrics need from many batches, and from all ranks."""

from typing import Any

import torch
from torch import Tensor, distributed

from lnas.core.summary import Evaluation
from lnas.tasks import Objective


class Tally:
    """Ranks exchange their parts once, at the end. So each example counts once, however uneven their shares are."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []

    def add(self, outputs: Tensor, labels: Tensor) -> None:
        outputs = outputs.detach().float()
        total_loss = self.objective.loss(outputs, labels) * len(labels)
        self._batches.append((self.objective.keep(outputs), labels, total_loss[None]))

    def gather(self, world_size: int) -> None:
        if world_size > 1:
            everyone: list[Any] = [None] * world_size
            distributed.all_gather_object(everyone, [self._joined()] if self._batches else [])
            self._batches = [part for parts in everyone for part in parts]

    @property
    def examples(self) -> int:
        return sum(len(labels) for _, labels, _ in self._batches)

    def loss(self) -> float:
        return sum(float(total_loss.sum()) for *_, total_loss in self._batches) / self.examples

    def metric(self) -> float | None:
        """The one that the run optimises, without the cost of the others and of their intervals."""
        kept, labels, _ = self._joined()
        return self.objective.measure(kept, labels)

    def offsets(self) -> Tensor | None:
        kept, labels, _ = self._joined()
        return self.objective.offsets(kept, labels)

    def evaluation(self) -> Evaluation:
        kept, labels, _ = self._joined()
        return self.objective.evaluate(kept, labels)

    def _joined(self) -> tuple[Tensor, Tensor, Tensor]:
        kept, labels, losses = (torch.cat(column).cpu() for column in zip(*self._batches, strict=True))
        return kept, labels, losses
