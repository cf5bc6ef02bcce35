"""One class for each example."""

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
from lnas.tasks.intervals import of_hits, of_share
from lnas.tasks.multi_label import mean_auc

MOST_CLASSES = 200
"""Past this, the metrics that grow with the square of the classes or with every probability are left out."""
UNEVEN = 3
"""Where the largest class has this many times the examples of the smallest, accuracy rewards ignoring that one."""


class SingleLabel(Objective):
    plain_metric = "accuracy"

    def automatic_metric(self) -> str:
        shares = self.task.target_mean
        return "balanced_accuracy" if shares and max(shares) >= UNEVEN * min(shares) else "accuracy"

    def metrics(self) -> Mapping[str, Metric]:
        return {
            "accuracy": Metric(self._accuracy, of_hits),
            "balanced_accuracy": Metric(self._balanced_accuracy, of_share),
            "f1": Metric(self._macro_f1, of_share),
            "auc": Metric(self._auc, of_share),
            "top5": Metric(self._top5, of_hits),
        }

    def loss(self, outputs: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
        """A metric that counts every class alike is trained by logit adjustment (Menon et al. 2021).

        The loss adds each class's log share, so the network need not learn the shares and its logits are free of them.
        """
        if self.metric in ("accuracy", "top5") or not self.task.target_mean:
            return F.cross_entropy(outputs, labels, label_smoothing=smoothing)
        shares = self.constant(self.task.target_mean, outputs).clamp(min=1e-6)
        logs = F.log_softmax(outputs + shares.log(), 1)
        # Smoothing towards equal shares would hand a rare class more than its own share of every example.
        return (1 - smoothing) * F.nll_loss(logs, labels) - smoothing * (logs * shares).sum(1).mean()

    def divergence(self, outputs: Tensor, reference: Tensor) -> Tensor:
        return (reference.softmax(1) * (reference.log_softmax(1) - outputs.log_softmax(1))).sum(1).mean()

    def smoothed_metric(self, outputs: Tensor, labels: Tensor, smoothing: float) -> Tensor:
        own = labels[:, None]
        margins = outputs.gather(1, own) - outputs.scatter(1, own, -torch.inf).amax(1, keepdim=True)
        return blurred_hits(margins[:, 0], smoothing).mean()

    def offsets(self, kept: Tensor, labels: Tensor) -> Tensor | None:
        if self.metric != "balanced_accuracy" or not self.task.target_mean:
            return None
        return balancing.for_classes(kept, labels, torch.tensor(self.task.target_mean, dtype=torch.float64))

    def effective_share(self) -> float:
        shares = [share for share in self.task.target_mean if share]
        if self.metric != "balanced_accuracy" or not shares:
            return 1.0
        return len(shares) ** 2 / sum(1 / share for share in shares)

    def vote(self, outputs: Tensor) -> Tensor:
        """The majority wins, and the mean probability, which is worth less than one vote, breaks ties."""
        votes = (outputs == outputs.amax(-1, keepdim=True)).to(outputs.dtype).sum(0)
        return (votes + outputs.softmax(-1).mean(0) + 1e-6).log()

    def predictions(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def decide(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return labels[predictions.argmax(1)]

    def mistake(self, predictions: list[float], label: Any) -> tuple[str, str] | None:
        best, names = int(np.argmax(predictions)), self.task.classes
        return None if best == label else (names[label], f"{names[best]} ({predictions[best]:.0%})")

    def columns(self, predictions: list[float]) -> dict[str, Any]:
        chances = {f"p({name})": round(p, 4) for name, p in zip(self.task.classes, predictions, strict=True)}
        best = int(np.argmax(predictions))
        return {"label": self.task.classes[best], "confidence": round(predictions[best], 4)} | chances

    def evaluate(self, kept: Tensor, labels: Tensor) -> Evaluation:
        majority = int(labels.bincount().max()) / len(labels)
        return self._by_class(super().evaluate(kept, labels).updated(majority=majority), kept, labels)

    def _by_class(self, evaluation: Evaluation, kept: Tensor, labels: Tensor) -> Evaluation:
        confusion = classification.multiclass_confusion_matrix(kept.argmax(1), labels, kept.shape[1]).tolist()
        recalls = {
            f"recall/{name}": share_score(row[index] / sum(row), sum(row))
            for index, (name, row) in enumerate(zip(self.task.classes, confusion, strict=True))
            if any(row)
        }
        return evaluation.updated(metrics=evaluation.metrics | recalls, confusion=confusion)

    def _accuracy(self, kept: Tensor, labels: Tensor) -> float:
        # From the counts, since torchmetrics would divide them in 32 bits.
        counts = classification.multiclass_stat_scores(kept, labels, kept.shape[1], "micro", validate_args=False)
        return int(counts[0]) / len(labels)

    def _top5(self, kept: Tensor, labels: Tensor) -> float:
        top = min(5, kept.shape[1])
        return float(classification.multiclass_accuracy(kept, labels, kept.shape[1], "micro", top, validate_args=False))

    def _balanced_accuracy(self, kept: Tensor, labels: Tensor) -> float:
        recalls = classification.multiclass_recall(kept, labels, kept.shape[1], None, validate_args=False)
        return float(recalls[labels.unique()].mean())

    def _macro_f1(self, kept: Tensor, labels: Tensor) -> float:
        return float(classification.multiclass_f1_score(kept, labels, kept.shape[1], "macro", validate_args=False))

    def _auc(self, kept: Tensor, labels: Tensor) -> float | None:
        return mean_auc(kept, F.one_hot(labels, kept.shape[1]))


class ManyClasses(SingleLabel):
    """Keeps each example's five likeliest classes, so that time and memory stay linear in the classes.

    It counts them itself, since torchmetrics builds a matrix of all pairs of classes.
    """

    def metrics(self) -> Mapping[str, Metric]:
        return {name: metric for name, metric in super().metrics().items() if name not in ("f1", "auc")}

    def keep(self, outputs: Tensor) -> Tensor:
        return outputs.topk(5).indices

    def offsets(self, kept: Tensor, labels: Tensor) -> None:
        """They would need every class's probability."""

    def _by_class(self, evaluation: Evaluation, kept: Tensor, labels: Tensor) -> Evaluation:
        return evaluation

    def _accuracy(self, kept: Tensor, labels: Tensor) -> float:
        return int((kept[:, 0] == labels).sum()) / len(labels)

    def _top5(self, kept: Tensor, labels: Tensor) -> float:
        return int((kept == labels[:, None]).sum()) / len(labels)

    def _balanced_accuracy(self, kept: Tensor, labels: Tensor) -> float:
        return float((labels.bincount((kept[:, 0] == labels).double()) / labels.bincount()).nanmean())
