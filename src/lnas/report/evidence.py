"""What the Shapley estimates of a search say about each edge."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from lnas.core.architecture import Edge
from lnas.core.findings import SupernetFindings

TIE = 2
"""Two values within this many standard errors of each other are a tie."""


def edge_title(edge: Edge) -> str:
    return f"{edge.group} {edge.source}→{edge.target}"


class Rivals(NamedTuple):
    """The rival operations between two nodes, by falling α."""

    edges: list[Edge]
    indices: list[int]
    """Their places in α."""
    values: np.ndarray
    stderr: np.ndarray

    @property
    def title(self) -> str:
        return edge_title(self.edges[0])

    @property
    def ties(self) -> list[str]:
        """The rivals that the winner is not measurably above."""
        close = self.values[0] - self.values <= TIE * np.hypot(self.stderr[0], self.stderr)
        return [edge.operation for edge, tied in zip(self.edges[1:], close[1:], strict=True) if tied]

    @property
    def is_open(self) -> bool:
        """Whether the winner ties with half of its rivals or more. A tie with one or two still rules most out."""
        return 2 * len(self.ties) >= len(self.edges) - 1


def choices(findings: SupernetFindings) -> list[Rivals]:
    """φ is the mean over all updates. It is zero, with an infinite error, for a search that estimated none."""
    edges, alpha = findings.edges, findings.alpha
    values, stderr = findings.shapley_values() or (np.zeros(len(edges)), np.full(len(edges), np.inf))
    pairs = groupby(range(len(edges)), lambda index: edges[index][:3])
    ranked = (sorted(indices, key=lambda index: -alpha[index]) for _, indices in pairs)
    # A choice that the supernet does not make, such as a stage's width, keeps its α at zero.
    made = (at for at in ranked if len(at) > 1 and (any(alpha[i] for i in at) or not any(alpha)))
    return [Rivals([edges[i] for i in at], at, values[at], stderr[at]) for at in made]
