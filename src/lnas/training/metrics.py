"""The metric of a task: accuracy, or micro-F1 where an example has several labels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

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
        cells = self.side**2 if self.side <= MAX_REPORTED_CLASSES else 0
        self.sizes = [1, 1, 1, 1, self.side, cells]
        self.counts = torch.zeros(sum(self.sizes), dtype=torch.float64, device=device)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        total_loss, examples, hits, top5, by_class, confusion = self.counts.split(self.sizes)
        total_loss += loss(logits.detach().float(), labels, self.task) * len(labels)
        examples += len(labels)
        if self.task.multilabel:
            true, predicted = labels.long().flatten(), (logits > 0).long().flatten()
        else:
            true, predicted = labels, logits.argmax(1)
            top5 += (logits.topk(min(5, self.side)).indices == labels[:, None]).sum()
        hits += (true == predicted).sum()
        ones = self.counts.new_ones(len(true))
        by_class.index_add_(0, true, ones)
        if len(confusion):
            confusion.index_add_(0, true * self.side + predicted, ones)

    def result(self, add_ranks: Callable[[Tensor], Tensor] | None = None) -> dict[str, Any]:
        """`majority` is the share of the largest class, which naming it always would score."""
        *sums, by_class, cells = (add_ranks(self.counts) if add_ranks else self.counts).cpu().split(self.sizes)
        total_loss, examples, hits, top5 = map(float, sums)
        confusion = cells.long().view(self.side, self.side).tolist() if len(cells) else []
        result = {"loss": total_loss / examples, "examples": int(examples)}
        if self.task.multilabel:
            (_, wrongly_set), (missed, found) = confusion
            return result | {"metric": 2 * found / max(2 * found + wrongly_set + missed, 1), "majority": None}
        shares = {"metric": hits / examples, "top5": top5 / examples, "majority": float(by_class.max()) / examples}
        return result | shares | {"confusion": confusion or None}
