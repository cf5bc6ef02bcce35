"""95 % intervals for metrics, over the choice of examples."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lnas.core.statistics import Z95, score_interval
from lnas.core.summary import Score, share_score

Measure = Callable[[Tensor, Tensor], float | None]
GROUPS, T95 = 10, 2.262
"""The jackknife leaves out one of this many groups at a time. With it goes Student's quantile."""


def of_hits(measure: Measure, kept: Tensor, labels: Tensor) -> Score | None:
    """For the share of examples that are right: Wilson's."""
    value = measure(kept, labels)
    return None if value is None else share_score(value, len(labels))


def of_share(measure: Measure, kept: Tensor, labels: Tensor) -> Score | None:
    """For any other metric from 0 to 1: Wilson's, for as many hits as would vary as much as the jackknife finds.

    A metric without a single mistake does not vary, and then counts as resting on its rarest class.
    """
    if (value := measure(kept, labels)) is None:
        return None
    half = _half_width(measure, kept, labels)
    effective = value * (1 - value) * (Z95 / half) ** 2 if half and half > 1e-6 else 0
    interval = score_interval(value, effective or _rarest(labels))
    return Score(value=value, examples=len(labels), interval=list(interval))


def of_number(measure: Measure, kept: Tensor, labels: Tensor) -> Score | None:
    if (value := measure(kept, labels)) is None:
        return None
    half = _half_width(measure, kept, labels)
    return Score(value=value, examples=len(labels), interval=None if half is None else [value - half, value + half])


def _half_width(measure: Measure, kept: Tensor, labels: Tensor) -> float | None:
    if len(labels) < GROUPS:
        return None
    group = torch.from_numpy(np.random.default_rng(0).permutation(len(labels)) % GROUPS)
    values = [measure(kept[group != left_out], labels[group != left_out]) for left_out in range(GROUPS)]
    return None if None in values else T95 * math.sqrt((GROUPS - 1) * np.var(np.array(values)))


def _rarest(labels: Tensor) -> int:
    counts = labels.bincount() if labels.dim() == 1 else torch.cat([labels.sum(0), (1 - labels).sum(0)])
    return int(counts[counts > 0].min())
