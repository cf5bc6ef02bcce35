"""What the Shapley estimates of a search say about each edge."""

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lnas.core.architecture import Edge

TIE = 2
"""Two values within this many standard errors of each other are a tie."""


class Choice(NamedTuple):
    """The rival operations between two nodes, by falling α."""

    edges: list[Edge]
    indices: list[int]
    """Their places in α."""
    values: np.ndarray
    stderr: np.ndarray

    @property
    def title(self) -> str:
        return f"{self.edges[0].group} {self.edges[0].source}→{self.edges[0].target}"

    @property
    def ties(self) -> list[str]:
        """The rivals that the winner is not measurably above."""
        close = self.values[0] - self.values <= TIE * np.hypot(self.stderr[0], self.stderr)
        return [edge.operation for edge, tied in zip(self.edges[1:], close[1:], strict=True) if tied]

    @property
    def is_open(self) -> bool:
        """Whether the winner ties with half of its rivals or more. A tie with one or two still rules most out."""
        return 2 * len(self.ties) >= len(self.edges) - 1


def choices(found: dict[str, Any]) -> list[Choice]:
    """φ is the mean over all updates. It is zero, with an infinite error, for a search that estimated none."""
    edges, alpha = [Edge(*edge) for edge in found["edges"]], found["alpha"]
    updates = [update for update in found["updates"] if "values" in update]
    values, stderr = np.zeros(len(edges)), np.full(len(edges), np.inf)
    if updates:
        values = np.mean([update["values"] for update in updates], 0)
        if all(update["stderr"] for update in updates):
            stderr = np.linalg.norm([update["stderr"] for update in updates], axis=0) / len(updates)
    pairs = groupby(range(len(edges)), lambda index: edges[index][:3])
    ranked = (sorted(indices, key=lambda index: -alpha[index]) for _, indices in pairs)
    return [Choice([edges[i] for i in at], at, values[at], stderr[at]) for at in ranked if len(at) > 1]
