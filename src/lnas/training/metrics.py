"""The metric of a task: accuracy, or micro-F1 where an example has several labels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics.functional.classification import binary_confusion_matrix, multiclass_confusion_matrix

from lnas.core.task import Task

MAX_REPORTED_CLASSES = 200


def loss(logits: Tensor, labels: Tensor, task: Task, smoothing: float = 0.0) -> Tensor:
    if task.multilabel:
        return F.binary_cross_entropy_with_logits(logits, labels * (1 - smoothing) + smoothing / 2)
    return F.cross_entropy(logits, labels, label_smoothing=smoothing)


def worth(logits: Tensor, labels: Tensor, task: Task, smoothing: float = 0.0) -> Tensor:
    """The metric on one batch, left on the device.

    Accuracy is a step function of each example's margin, so on a small batch most removals change nothing and a few
    change a lot. `smoothing` blurs the step over that share of the batch's mean margin size.
    """
    logits = logits.float()
    if task.multilabel:
        margins = logits
    else:
        own = labels[:, None]
        margins = (logits.gather(1, own) - logits.scatter(1, own, -torch.inf).amax(1, keepdim=True))[:, 0]
    hits = (margins > 0).float()
    if smoothing:
        hits = torch.sigmoid(margins / (smoothing * margins.abs().mean()).clamp(min=1e-30)).nan_to_num()
    if task.multilabel:
        return 2 * (hits * labels).sum() / (hits.sum() + labels.sum()).clamp(min=1)
    return hits.mean()


class Tally:
    """Counts over many batches. Ranks add their counts once at the end, so each example counts once."""

    def __init__(self, task: Task, device: torch.device) -> None:
        self.task, self.side = task, 2 if task.multilabel else len(task.classes)
        # The confusion matrix, then the summed loss, the top-5 hits and the examples.
        self.counts = torch.zeros(self.side**2 + 3, dtype=torch.float64, device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        if self.task.multilabel:
            confusion = binary_confusion_matrix((logits > 0).long(), labels.long(), validate_args=False)
        else:
            confusion = multiclass_confusion_matrix(logits.argmax(1), labels, self.side, validate_args=False)
            self.counts[-2] += (logits.topk(min(5, self.side)).indices == labels[:, None]).sum()
        self.counts[:-3] += confusion.flatten()
        self.counts[-3] += loss(logits.float(), labels, self.task) * len(labels)
        self.counts[-1] += len(labels)

    def result(self, add_ranks: Callable[[Tensor], Tensor] | None = None) -> dict[str, Any]:
        counts = (add_ranks(self.counts) if add_ranks else self.counts).cpu()
        confusion, (total_loss, top5, examples) = counts[:-3].view(self.side, -1).long(), counts[-3:].tolist()
        result = {"loss": total_loss / examples, "examples": int(examples)}
        if self.task.multilabel:
            (_, wrongly_set), (missed, hits) = confusion.tolist()
            return result | {"metric": 2 * hits / max(2 * hits + wrongly_set + missed, 1)}
        reported = confusion.tolist() if self.side <= MAX_REPORTED_CLASSES else None
        return result | {"metric": int(confusion.trace()) / examples, "top5": top5 / examples, "confusion": reported}
