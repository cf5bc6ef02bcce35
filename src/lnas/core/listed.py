"""A space that consists of a list of architectures, such as the rows of a partial benchmark table."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lnas.core.architecture import Architecture, Edge

NEIGHBOURS = 10
"""About as many as a small cell has mutations. Fewer would cut a sparse list into islands."""


class Listed:
    """Sampling and mutation that never leave the list."""

    def __init__(self, architectures: Sequence[Architecture]) -> None:
        self.architectures = architectures
        self._rows = {architecture: row for row, architecture in enumerate(architectures)}
        numbers: dict[Edge, int] = {}
        self._edges = np.array([numbers.setdefault(edge, len(numbers)) for a in architectures for edge in a.edges])
        self._sizes = np.array([len(architecture.edges) for architecture in architectures])
        self._owners = np.repeat(np.arange(len(architectures)), self._sizes)
        self._nearest: dict[int, NDArray[np.intp]] = {}

    def sample(self, rng: np.random.Generator) -> Architecture:
        return self.architectures[int(rng.integers(len(self.architectures)))]

    def mutate(self, architecture: Architecture, rng: np.random.Generator) -> Architecture:
        """One of the `NEIGHBOURS` that differ from it in the fewest edges, or of those that tie with them."""
        row = self._rows[architecture]
        if row not in self._nearest:
            self._nearest[row] = self._find_nearest(row)
        nearest = self._nearest[row]
        return self.architectures[nearest[rng.integers(len(nearest))]]

    def _find_nearest(self, row: int) -> NDArray[np.intp]:
        is_shared = np.isin(self._edges, self._edges[self._owners == row])
        shared = np.bincount(self._owners, is_shared)
        differences = self._sizes + self._sizes[row] - 2 * shared
        differences[row] = np.inf  # It is its own neighbour only in a list of one.
        furthest = np.sort(differences)[min(NEIGHBOURS, len(differences) - 1) - 1]
        return np.flatnonzero(differences <= furthest)
