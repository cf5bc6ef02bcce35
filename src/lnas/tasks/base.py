"""What training, scoring and serving ask of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lnas.core.errors import InputError, suggest
from lnas.core.summary import Evaluation, Score
from lnas.core.task import Task
from lnas.tasks.intervals import Measure


class Metric(NamedTuple):
    measure: Measure
    """From kept predictions and labels to a value, or None where it is not defined."""
    score: Callable[[Measure, Tensor, Tensor], Score | None]
    """Adds the count and the interval."""


class Objective(ABC):
    """`outputs` are a network's: logits, or numbers in the targets' own units."""

    plain_metric: ClassVar[str]
    """What a result's `valid` and `test` hold, whatever the run optimised."""

    def __init__(self, task: Task) -> None:
        self.task, self._constants = task, dict[tuple[Any, ...], Tensor]()
        self.metric = self.automatic_metric() if task.metric == "auto" else task.metric
        if self.metric not in (known := self.metrics()):
            described = f"{task.kind.replace('_', '-')} data with {len(task.classes):,} outputs"
            raise InputError(f"metric={task.metric} does not apply to {described}. {suggest(task.metric, known)}")

    def automatic_metric(self) -> str:
        return self.plain_metric

    @abstractmethod
    def metrics(self) -> Mapping[str, Metric]:
        """Those that a run may optimise, by name."""

    def head(self, layers: nn.Module) -> nn.Module:
        """A space's head, which ends in one number for each output, with whatever the task adds."""
        return layers

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor: ...

    def worth(self, outputs: Tensor, labels: Tensor, smoothing: float | None = None) -> Tensor:
        """V of a coalition on one batch, left on the device: the likelihood, or with `smoothing` the plain metric."""
        if smoothing is None:
            return torch.exp(-self.loss(outputs.float(), labels))
        return self.smoothed_metric(outputs.float(), labels, smoothing)

    def agreement(self, outputs: Tensor, reference: Tensor) -> Tensor:
        """V without labels: 1 where the outputs are the reference's, and less the further they stray."""
        return torch.exp(-self.divergence(outputs.float(), reference.float()))

    @abstractmethod
    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        """What the loss would rise by if the reference's predictions were the truth."""

    @abstractmethod
    def smoothed_metric(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor: ...

    def offsets(self, kept: Tensor, labels: Tensor) -> Tensor | None:
        """What to add to the outputs so that they suit the metric, by held-out examples. None if they do already."""
        return None

    def effective_share(self) -> float:
        """The share of the examples that, evenly divided, would tell as much about the metric (Kish 1965)."""
        return 1.0

    @abstractmethod
    def vote(self, outputs: Tensor) -> Tensor:
        """An ensemble's outputs, from its members' stacked ones."""

    @abstractmethod
    def predictions(self, outputs: Tensor) -> Tensor:
        """Each class's or label's probability, or the numbers themselves."""

    def keep(self, outputs: Tensor) -> Tensor:
        """As much of the outputs as the metrics need."""
        return self.predictions(outputs)

    @abstractmethod
    def decide(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The answers, in the form that the training labels had. `labels` has the user's value for each class."""

    @abstractmethod
    def columns(self, predictions: list[float]) -> dict[str, Any]:
        """One example's cells in a table of predictions."""

    @abstractmethod
    def mistake(self, predictions: list[float], label: Any) -> tuple[str, str] | None:
        """One example's truth and the model's answer in words, unless they agree."""

    def measure(self, kept: Tensor, labels: Tensor) -> float | None:
        """The metric that the run optimises."""
        return self.metrics()[self.metric].measure(kept, labels)

    def evaluate(self, kept: Tensor, labels: Tensor) -> Evaluation:
        scores = {name: metric.score(metric.measure, kept, labels) for name, metric in self.metrics().items()}
        return Evaluation(examples=len(labels), metrics={name: score for name, score in scores.items() if score})

    def constant(self, values: tuple[float, ...], like: Tensor) -> Tensor:
        """Cached, since a copy to a GPU in every step would make the host wait for it."""
        if (key := (values, like.device)) not in self._constants:
            with torch.inference_mode(False):
                self._constants[key] = torch.tensor(values, device=like.device)
        return self._constants[key]


def blurred_hits(margins: Tensor, smoothing: float) -> Tensor:
    """Whether each margin is above zero, blurred over the share `smoothing` of their mean size.

    On a small batch most removals change no decision and a few change many, so the plain step is a noisy worth.
    """
    if not smoothing:
        return (margins > 0).float()
    return torch.sigmoid(margins / (smoothing * margins.abs().mean()).clamp(min=1e-30)).nan_to_num()
