"""The architecture distance of "Diversity in Neural Architecture Search" (Algorithm 1, equations 1 to 10)."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from lnas.core.embedding import Embedding, Encoded, GraphLike
from lnas.core.settings import Count, NonNegative, Probability, field_names, refusing, require_known, settings

Floats = NDArray[np.float64]


@settings
class Diversity:
    """The distance between architectures, and how far apart a diverse selection keeps them."""

    delta: NonNegative | Literal["auto"] = "auto"
    """δ: a candidate within this distance of a selected one is passed over. 0 gives top-M.

    `auto` follows the distances among the leading candidates, and what their results say of the proxy.
    """
    gamma: Probability = 0.5
    """γ of equation 1: the weight of each further hop."""
    gamma_in: NonNegative = 0.1
    """γ_in of equation 2. Squared differences of degree counts are about ten times those of attributes."""
    gamma_out: NonNegative = 0.1
    gamma_f: NonNegative = 1.0
    hops: Count = 2
    """K of equation 1."""
    probability: Probability = 1.0
    """p of equation 12: the chance that a constraint is enforced. 1 gives equation 11."""
    landmarks: Literal["all", "hubs"] = "all"
    """`hubs` is the paper's log2|V| nodes of highest degree, which can be blind to operations."""


def read_settings(values: dict[str, Any], without: Sequence[str] = ()) -> Diversity:
    """A public function's keywords as `Diversity`. `without` names the fields that it would ignore."""
    require_known(values, [name for name in field_names(Diversity) if name not in without], owner="this function")
    with refusing():
        return Diversity(**values)


class EncodedGraphs:
    """Graphs encoded once, to be compared with one graph at a time."""

    def __init__(self, embedding: Embedding, graphs: Iterable[GraphLike]) -> None:
        self.embedding = embedding
        self.graphs = [embedding.encode(graph) for graph in graphs]
        self._sizes = np.array([len(graph.nodes) for graph in self.graphs])
        width = max(self._sizes, default=0)
        # Repeating a node leaves every nearest neighbour as it is.
        self._nodes = np.array([nodes + nodes[:1] * (width - len(nodes)) for nodes, _ in self.graphs], np.intp)

    def distances(self, other: Encoded, members: NDArray[np.intp]) -> Floats:
        """Equation 10 between `other` and each of the graphs numbered `members`."""
        if self.embedding.diversity.landmarks == "hubs":
            return np.array([_through_hubs(self.embedding, other, self.graphs[member]) for member in members])
        points, nodes, sizes = self.embedding.points, self._nodes[members].T, self._sizes[members]
        used = np.zeros(len(points), bool)
        used[nodes] = True
        # With every node as a landmark F Fᵀ = S exactly, so D_ij² = 2 - 2 s(i, j) and no SVD is needed.
        table = np.sqrt(-2 * np.expm1(-_squared(points[used], points[other.nodes])))
        nodes = (np.cumsum(used) - 1)[nodes]
        outward = table.min(1)[nodes].sum(0, where=np.arange(len(nodes))[:, None] < sizes) / sizes
        inward = table.take(nodes[0], 0)
        for column in nodes[1:]:
            np.minimum(inward, table.take(column, 0), out=inward)
        return outward + inward.mean(1)


def distance(a: GraphLike, b: GraphLike, **settings: Any) -> float:
    """Δ of equation 10, from 0 to 2√2, between two architectures or two `networkx.DiGraph`s.

    A graph's nodes need a `type`, and may have the labels `operation` and `cell` and the numbers `channels`,
    `kernel`, `stride`, `padding`, `dilation`, `expansion` and `depth`. The keywords are `gamma`, `gamma_in`,
    `gamma_out`, `gamma_f`, `hops` and `landmarks`, as in `Diversity`. Zero does not prove two cells equivalent.
    """
    diversity = read_settings(settings, without=("delta", "probability"))
    embedding = Embedding(diversity)
    # One order for both calls makes the symmetry exact, whatever the rounding.
    pair = sorted((a, b), key=lambda graph: sorted(embedding.vectors[row] for row in embedding.encode(graph).nodes))
    return float(distance_matrix(pair, diversity)[0, 1])


def distance_matrix(architectures: Sequence[GraphLike], diversity: Diversity) -> Floats:
    """Δ between all pairs."""
    batch = EncodedGraphs(Embedding(diversity), architectures)
    size = len(batch.graphs)
    upper = np.zeros((size, size))
    for index, graph in enumerate(batch.graphs[:-1]):
        upper[index, index + 1 :] = batch.distances(graph, np.arange(index + 1, size))
    return upper + upper.T


def _squared(a: Floats, b: Floats) -> Floats:
    # Imported here, since scipy.spatial alone takes longer to load than the rest of `import lnas`.
    from scipy.spatial.distance import cdist

    return np.asarray(cdist(a, b, "sqeuclidean"))


def _hubs(embedding: Embedding, graph: Encoded) -> list[int]:
    """The log2|V| nodes of highest degree. Ties go by what a node is, never by where it is listed."""
    ranked = sorted(zip(*graph, strict=True), key=lambda node: (-node[1], embedding.vectors[node[0]]))
    return [row for row, _ in ranked[: max(1, int(math.log2(len(ranked))))]]


def _through_hubs(embedding: Embedding, a: Encoded, b: Encoded) -> float:
    """Equations 6 to 10. S_Γ is positive semi-definite, so its eigenvectors give the SVD of its pseudo-inverse."""
    landmarks = embedding.points[sorted({*_hubs(embedding, a), *_hubs(embedding, b)})]
    values, vectors = np.linalg.eigh(np.exp(-_squared(landmarks, landmarks)))
    kept = values > 1e-12 * values[-1]
    rows, position = np.unique(a.nodes + b.nodes, return_inverse=True)
    features = np.exp(-_squared(embedding.points[rows], landmarks)) @ (vectors[:, kept] / np.sqrt(values[kept]))
    table = np.sqrt(_squared(*np.split(features[position], [len(a.nodes)])))
    return float(table.min(1).mean() + table.min(0).mean())
