"""One or more numbers for each example."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics.functional import regression

from lnas.tasks.base import Metric, Objective
from lnas.tasks.intervals import of_number


class Rescale(nn.Module):
    """From standard scores, which a freshly initialised network gives, to the targets' own units."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def forward(self, scores: Tensor) -> Tensor:
        return scores * self.std + self.mean


class Regression(Objective):
    plain_metric = "r2"

    def metrics(self) -> Mapping[str, Metric]:
        return {"r2": Metric(_r2, of_number), "rmse": Metric(_rmse, of_number), "mae": Metric(_mae, of_number)}

    @property
    def _std(self) -> tuple[float, ...]:
        return self.task.target_std or (1.0,) * len(self.task.classes)

    def head(self, layers: nn.Module) -> nn.Module:
        return nn.Sequential(layers, Rescale(self.task.target_mean or (0.0,) * len(self._std), self._std))

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """In standard deviations, so that no recipe depends on the units. There are no labels to smooth."""
        errors = self._errors(outputs, labels)
        return errors.abs().mean() if self.metric == "mae" else errors.square().mean() / 2

    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        return self.loss(outputs, reference)

    def smoothed_metric(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        """R² is smooth as it is."""
        return (1 - self._errors(outputs, labels).square().mean()).clamp(min=0)

    def _errors(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs - labels) / self.constant(self._std, outputs)

    def vote(self, outputs: Tensor) -> Tensor:
        return outputs.mean(0)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs

    def decide(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def mistake(self, predictions: list[float], label: Any) -> tuple[str, str] | None:
        truth, answer = (", ".join(f"{number:.4g}" for number in each) for each in (label, predictions))
        return truth, answer

    def columns(self, predictions: list[float]) -> dict[str, Any]:
        values = zip(self.task.classes, predictions, strict=True)
        return {f"predicted({name})": float(f"{value:.7g}") for name, value in values}


def _r2(kept: Tensor, labels: Tensor) -> float | None:
    """Averaged over the targets that vary. They are standardised first, since torchmetrics takes sums below 1e-4
    for zero and would lose a small spread around a large mean."""
    if len(labels) < 2 or not (varies := labels.amin(0) < labels.amax(0)).any():
        return None
    kept, labels = kept[:, varies].double(), labels[:, varies].double()
    mean, std = labels.mean(0), labels.std(0)
    return float(regression.r2_score((kept - mean) / std, (labels - mean) / std))


def _rmse(kept: Tensor, labels: Tensor) -> float:
    return math.sqrt(regression.mean_squared_error(kept.double(), labels.double()))


def _mae(kept: Tensor, labels: Tensor) -> float:
    return float(regression.mean_absolute_error(kept.double(), labels.double()))
