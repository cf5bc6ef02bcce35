"""Nodes as points x for which the similarity of equation 2 is s(u, v) = exp(-‖x_u - x_v‖²).

Every term of that exponent is a squared distance: a categorical mismatch is half of that between one-hot vectors,
and the cosine distance is half of that between unit vectors.
"""

import math
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.graph import Attributes, Wiring, describe, wire

if TYPE_CHECKING:
    import networkx as nx

    from lnas.core.distance import Diversity

type GraphLike = Architecture | nx.DiGraph
Sparse = tuple[tuple[str, float], ...]
"""A vector as (axis, value) pairs."""

CATEGORICAL = ("type", "operation", "cell")
NUMERIC = {"channels": 512, "kernel": 7, "stride": 2, "padding": 3, "dilation": 2, "expansion": 6, "depth": 10}
"""The value that each attribute's logarithmic scale maps to 1. Raw channel counts would swamp the cosine."""


class Encoded(NamedTuple):
    nodes: list[int]
    """Rows of `Embedding.points`."""
    degrees: list[int]


class Embedding:
    """The distinct nodes of all graphs encoded so far. Candidates of one search share most of theirs."""

    def __init__(self, diversity: "Diversity") -> None:
        self.diversity = diversity
        self.vectors: list[Sparse] = []
        self._rows: dict[Sparse, int] = {}
        self._axes: dict[str, int] = {}
        self._points = np.zeros((0, 0))
        self._features: dict[Hashable, Sparse] = {}
        self._wirings: dict[Hashable, tuple[list[_Slot], Encoded]] = {}
        self._slots: dict[Hashable, _Slot] = {}

    @property
    def points(self) -> NDArray[np.float64]:
        known, width = self._points.shape
        if fresh := self.vectors[known:]:
            columns = [[self._axes.setdefault(axis, len(self._axes)) for axis, _ in vector] for vector in fresh]
            self._points = np.pad(self._points, ((0, len(fresh)), (0, len(self._axes) - width)))
            for point, where, vector in zip(self._points[known:], columns, fresh, strict=True):
                point[where] = [value for _, value in vector]
        return self._points

    def encode(self, graph: GraphLike) -> Encoded:
        if not isinstance(graph, Architecture):
            wiring = _read(graph)
            flows, degrees = self._dataflow(wiring)
            return Encoded([self.row(*pair) for pair in zip(flows, wiring.nodes, strict=True)], degrees)
        key = (tuple([edge[:3] for edge in graph.edges]), graph.omitted)
        if key not in self._wirings:
            self._wirings[key] = self._prepare(wire(*key), len(graph.edges))
        slots, fixed = self._wirings[key]
        operations = [slot[edge[3]] for slot, edge in zip(slots, graph.edges, strict=True)]
        return Encoded(operations + fixed.nodes, fixed.degrees)

    def row(self, flow: Sparse, attributes: Attributes) -> int:
        key = tuple([attributes.get(name) for name in (*CATEGORICAL, *NUMERIC)])
        if key not in self._features:
            self._features[key] = _features(attributes, self.diversity.gamma_f)
        vector = flow + self._features[key]
        row = self._rows.setdefault(vector, len(self.vectors))
        if row == len(self.vectors):
            self.vectors.append(vector)
        return row

    def _prepare(self, wiring: Wiring, operations: int) -> tuple[list["_Slot"], Encoded]:
        flows, degrees = self._dataflow(wiring)
        nodes = list(zip(flows, wiring.nodes, strict=True))
        slots = [
            self._slots.setdefault((flow, *place.values()), _Slot(self, flow, place))
            for flow, place in nodes[:operations]
        ]
        return slots, Encoded([self.row(*node) for node in nodes[operations:]], degrees)

    def _dataflow(self, wiring: Wiring) -> tuple[list[Sparse], list[int]]:
        """Equation 1, weighted by γ_in and γ_out, and each node's degree. A node is in its own neighbourhood."""
        if not wiring.nodes:
            raise InputError("A graph without nodes has no distance to another.")
        settings, size = self.diversity, len(wiring.nodes)
        arcs = np.zeros((size, size), np.float32)
        for arc in wiring.arcs:
            arcs[arc] = 1
        degrees = {"in": arcs.sum(0).astype(int), "out": arcs.sum(1).astype(int)}
        axes = [(side, degree) for side, values in degrees.items() for degree in sorted(set(values.tolist()))]
        members = np.array([degrees[side] == degree for side, degree in axes], np.float32).T
        reach, counts = np.eye(size, dtype=bool), np.zeros(members.shape)
        for hop in range(settings.hops):
            reach |= reach @ arcs > 0
            counts += settings.gamma**hop * ((reach | reach.T) @ members).astype(float)
        counts *= np.sqrt([settings.gamma_in if side == "in" else settings.gamma_out for side, _ in axes])
        names = [f"{side} {degree}" for side, degree in axes]
        flows = [tuple([pair for pair in zip(names, row.tolist(), strict=True) if pair[1]]) for row in counts]
        return flows, (degrees["in"] + degrees["out"]).tolist()


class _Slot(dict[str, int]):
    """The rows of one place in a wiring, by the operation that fills it."""

    def __init__(self, embedding: Embedding, flow: Sparse, place: Attributes) -> None:
        self.embedding, self.flow, self.place = embedding, flow, place

    def __missing__(self, operation: str) -> int:
        self[operation] = self.embedding.row(self.flow, self.place | describe(operation))
        return self[operation]


def _features(attributes: Attributes, gamma_f: float) -> Sparse:
    """Equation 5, weighted by γ_f. Nodes without numeric attributes share a direction of their own."""
    weight = math.sqrt(gamma_f / 2)
    labels = [(f"{name}={attributes.get(name) or ''}", weight / math.sqrt(len(CATEGORICAL))) for name in CATEGORICAL]
    scaled = {name: math.log1p(attributes.get(name) or 0) / math.log1p(unit) for name, unit in NUMERIC.items()}
    norm = math.hypot(*scaled.values())
    direction = [(name, weight * (value / norm)) for name, value in scaled.items() if value]
    return (*labels, *(direction or [("plain", weight)]))


def _read(graph: "nx.DiGraph") -> Wiring:
    import networkx as nx

    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        hint = " Read text with Architecture.parse." if isinstance(graph, str) else ""
        raise InputError(f"Expected an Architecture or a networkx.DiGraph, not {type(graph).__name__}.{hint}")
    nodes: Sequence[tuple[Hashable, Attributes]] = list(graph.nodes(data=True))
    for node, attributes in nodes:
        if attributes.get("type") is None:
            raise InputError(f"Node {node!r} needs a 'type' attribute, such as 'conv', 'pool' or 'sum'.")
        for name in NUMERIC:
            value = attributes.get(name)
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise InputError(f"The {name} of node {node!r} must be one number, 0 or more, not {value!r}.")
    index = {node: position for position, (node, _) in enumerate(nodes)}
    labelled = [{**a, **{name: str(a[name]) for name in CATEGORICAL if a.get(name) is not None}} for _, a in nodes]
    return Wiring(labelled, [(index[source], index[target]) for source, target in graph.edges])
