"""Any number of labels for each example."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional import classification

from lnas.core.summary import Evaluation, share_score
from lnas.tasks import balancing
from lnas.tasks.base import Metric, Objective, blurred_hits
from lnas.tasks.intervals import of_share

RARE = 0.1
"""A label on a smaller share of the examples seldom reaches even odds, and micro-F1 hardly notices."""


class MultiLabel(Objective):
    plain_metric = "f1"

    def automatic_metric(self) -> str:
        return "balanced_accuracy" if any(0 < share < RARE for share in self.task.target_mean) else "f1"

    def metrics(self) -> Mapping[str, Metric]:
        return {
            "f1": Metric(_micro_f1, of_share),
            "balanced_accuracy": Metric(_balanced_accuracy, of_share),
            "auc": Metric(mean_auc, of_share),
        }

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """For a metric that counts every label alike, each is adjusted as in `SingleLabel.loss`."""
        if self.metric == "f1" or not self.task.target_mean:
            return F.binary_cross_entropy_with_logits(outputs, labels * (1 - smoothing) + smoothing / 2)
        shares = self.constant(self.task.target_mean, outputs)
        log_odds = shares.logit().nan_to_num(posinf=0, neginf=0)  # A label that never varies needs no help.
        return F.binary_cross_entropy_with_logits(outputs + log_odds, labels * (1 - smoothing) + smoothing * shares)

    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        return (F.softplus(outputs) - F.softplus(reference) - reference.sigmoid() * (outputs - reference)).mean()

    def smoothed_metric(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        hits = blurred_hits(outputs, smoothing)
        return 2 * (hits * labels).sum() / (hits.sum() + labels.sum()).clamp(min=1)

    def offsets(self, kept: Tensor, labels: Tensor) -> Tensor | None:
        if self.metric != "balanced_accuracy" or not self.task.target_mean:
            return None
        return balancing.for_labels(kept, labels, torch.tensor(self.task.target_mean, dtype=torch.float64))

    def effective_share(self) -> float:
        """The mean over the labels, each as two classes."""
        each = [4 * share * (1 - share) for share in self.task.target_mean if 0 < share < 1]
        return sum(each) / len(each) if each and self.metric == "balanced_accuracy" else 1.0

    def vote(self, outputs: Tensor) -> Tensor:
        return outputs.sign().sum(0) + outputs.tanh().mean(0)

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def decide(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (predictions > 0.5).astype(int)

    def mistake(self, predictions: list[float], label: Any) -> tuple[str, str] | None:
        truth, answer = (self.columns(each)["labels"] or "no label" for each in (label, predictions))
        return None if truth == answer else (truth, answer)

    def columns(self, predictions: list[float]) -> dict[str, Any]:
        chances = dict(zip(self.task.classes, predictions, strict=True))
        labels = "; ".join(name for name, p in chances.items() if p > 0.5)
        return {"labels": labels} | {f"p({name})": round(p, 4) for name, p in chances.items()}

    def evaluate(self, kept: Tensor, labels: Tensor) -> Evaluation:
        evaluation, (found, *_, present) = super().evaluate(kept, labels), _counts(kept, labels).long().tolist()
        recalls = {
            f"recall/{name}": share_score(hits / count, count)
            for name, hits, count in zip(self.task.classes, found, present, strict=True)
            if count
        }
        return evaluation.updated(metrics=evaluation.metrics | recalls)


def _counts(kept: Tensor, labels: Tensor) -> Tensor:
    """Rows of true positives, false positives, true negatives, false negatives and positives, by label."""
    counts = classification.multilabel_stat_scores(
        kept, labels.long(), kept.shape[1], average=None, validate_args=False
    )
    return counts.view(-1, 5).T.double()


def _micro_f1(kept: Tensor, labels: Tensor) -> float:
    count = kept.shape[1]
    return float(classification.multilabel_f1_score(kept, labels.long(), count, average="micro", validate_args=False))


def _balanced_accuracy(kept: Tensor, labels: Tensor) -> float | None:
    found, false_alarms, cleared, _, present = _counts(kept, labels)
    value = ((found / present + cleared / (cleared + false_alarms)) / 2).nanmean()
    return None if value.isnan() else float(value)


def mean_auc(kept: Tensor, labels: Tensor) -> float | None:
    """The area under the ROC curve, averaged over the columns that have both answers."""
    columns = torch.where(labels.amin(0) < labels.amax(0))[0].tolist()
    areas = [classification.binary_auroc(kept[:, at], labels[:, at].long(), validate_args=False) for at in columns]
    return float(torch.stack(areas).mean().clamp(0, 1)) if areas else None
