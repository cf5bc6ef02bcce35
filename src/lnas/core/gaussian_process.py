"""A Gaussian process over a fixed list of architectures, for the tens of observations that a search can afford."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Floats

WEIGHTS = (0.2, 0.4, 0.4)
"""The shares of three views of an edge: itself, its operation and span, and its operation alone."""
LINEAR = 0.3
OFFSET = 100.0
"""The variance of an unknown constant, wide enough for the level of the values to carry no information."""


def features(architectures: Sequence[Architecture], path_weight: float = 0.0) -> Floats:
    """Centred counts of edges under each view, and of paths, whose share is `path_weight`.

    The coarser views carry a lesson from one edge to the others.
    """
    edges: dict[Edge, int] = {}
    found = [edges.setdefault(edge, len(edges)) for architecture in architectures for edge in architecture.edges]
    axes: dict[Hashable, int] = {}
    views = [(e, (e.group, e.target - e.source, e.operation), (e.group, e.operation)) for e in edges]
    columns = np.array([[axes.setdefault(key, len(axes)) for key in keys] for keys in views])[found]
    counts = _count(columns, [len(a.edges) for a in architectures], (1 - path_weight) * np.array(WEIGHTS))
    if path_weight and any(paths := [_paths(architecture) for architecture in architectures]):
        axes = {}
        columns = np.array([axes.setdefault(path, len(axes)) for own in paths for path in own])[:, None]
        counts = np.hstack([counts, _count(columns, list(map(len, paths)), np.array([path_weight]))])
    return counts - counts.mean(0)


def _paths(architecture: Architecture) -> list[tuple[str, str, str]]:
    """The cell type and operations of every path of two edges, wherever it lies.

    Longer paths grow exponentially in number, and recur too seldom in tens of observations to teach anything.
    """
    arriving: dict[tuple[str, int], list[str]] = {}
    paths = []
    for group, target, source, operation in architecture.edges:
        paths += [(group, earlier, operation) for earlier in arriving.get((group, source), ())]
        arriving.setdefault((group, target), []).append(operation)
    return paths


def _count(columns: NDArray[np.intp], sizes: list[int], weights: Floats) -> Floats:
    """`columns` has a row for each item and a column for each view. Each architecture owns the next `size` items."""
    counts = np.zeros((len(sizes), columns.max() + 1))
    np.add.at(counts, (np.repeat(np.arange(len(sizes)), sizes)[:, None], columns), np.sqrt(weights / np.mean(sizes)))
    return counts


def kernel(a: Floats, b: Floats) -> Floats:
    """Rational quadratic plus linear, between rows of `features`."""
    products = a @ b.T
    squared = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b) - 2 * products
    return (1 - LINEAR) / (1 + 0.6 * squared) + LINEAR * products


class GaussianProcess:
    """Observations add places one at a time. Their values come with each question, so they may be rescaled freely."""

    def __init__(self, points: Floats, noise: float) -> None:
        self.points, self.noise = points, noise
        self.variance: Floats = 1 - LINEAR + LINEAR * np.square(points).sum(1) + OFFSET
        """Of the noiseless function at every point, given the observed places."""
        self.whitener = np.zeros((0, 0))
        """L⁻¹, where L Lᵀ is the covariance of the observations."""
        self._basis = np.zeros((0, len(points)))

    def observe(self, indices: Sequence[int], extra_noise: Floats | float = 0.0) -> None:
        """Extend the Cholesky factor by a block, which spares refitting the earlier observations."""
        places = list(indices)
        known = self._basis[:, places].T
        covariance = kernel(self.points[places], self.points) + OFFSET - known @ self._basis
        noise = (self.noise + extra_noise) * np.eye(len(places))
        inverse = np.linalg.inv(np.linalg.cholesky(covariance[:, places] + noise))
        rows = inverse @ covariance
        self.whitener = np.block(
            [[self.whitener, np.zeros(known.T.shape)], [-inverse @ known @ self.whitener, inverse]]
        )
        self._basis = np.vstack([self._basis, rows])
        self.variance = np.maximum(self.variance - np.square(rows).sum(0), 0)

    def mean(self, values: Floats) -> Floats:
        """The posterior mean at every point, given the values at the observed places in their order."""
        return self.whitener @ values @ self._basis


def standardise(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() or 1) if np.ptp(values) else np.zeros(len(values))


def fill_failures(values: Floats) -> Floats:
    """A failure counts as the worst result so far, which steers away from it without setting the scale."""
    finite = np.isfinite(values)
    return np.where(finite, values, values[finite].min() if finite.any() else 0)
