"""A Gaussian process over a fixed list of architectures, for the tens of observations that a search can afford."""

from collections.abc import Hashable, Sequence

import numpy as np

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Floats

WEIGHTS = (0.2, 0.4, 0.4)
"""The shares of three views of an edge: itself, its operation and span, and its operation alone."""
LINEAR = 0.3
OFFSET = 100.0
"""The variance of an unknown constant, wide enough for the level of the values to carry no information."""


def features(architectures: Sequence[Architecture]) -> Floats:
    """Centred counts of edges under each view. The coarser views carry a lesson from one edge to the others."""
    edges: dict[Edge, int] = {}
    found = [edges.setdefault(edge, len(edges)) for architecture in architectures for edge in architecture.edges]
    sizes = [len(architecture.edges) for architecture in architectures]
    owners = np.repeat(np.arange(len(sizes)), sizes)
    axes: dict[Hashable, int] = {}
    views = [(e, (e.group, e.target - e.source, e.operation), (e.group, e.operation)) for e in edges]
    columns = np.array([[axes.setdefault(key, len(axes)) for key in keys] for keys in views])[found]
    counts = np.zeros((len(sizes), len(axes)))
    np.add.at(counts, (owners[:, None], columns), np.sqrt(np.array(WEIGHTS) / np.mean(sizes)))
    return counts - counts.mean(0)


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

    def observe(self, indices: Sequence[int]) -> None:
        """Extend the Cholesky factor by a block, which spares refitting the earlier observations."""
        places = list(indices)
        known = self._basis[:, places].T
        covariance = kernel(self.points[places], self.points) + OFFSET - known @ self._basis
        inverse = np.linalg.inv(np.linalg.cholesky(covariance[:, places] + self.noise * np.eye(len(places))))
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
