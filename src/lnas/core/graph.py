"""An architecture as the Diversity paper sees it: operations and sums are nodes, and dataflows are arcs."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lnas.core.architecture import NONE, Architecture
from lnas.core.notation import NodeKey

if TYPE_CHECKING:
    import networkx as nx

Attributes = dict[str, Any]
Link = tuple[str, int, int]
"""An edge without its operation: (group, target, source)."""

_TYPES = {"conv": "conv", "pool": "pool", "skip": "identity", "identity": "identity"}


class Wiring(NamedTuple):
    """A graph whose operations are still open. Its first nodes stand for the links, in their order."""

    nodes: list[Attributes]
    arcs: list[tuple[int, int]]


def describe(operation: str) -> Attributes:
    """The attributes that an operation's name reveals. A name that reveals nothing is a type of its own."""
    kind = next((kind for word, kind in _TYPES.items() if word in operation), operation)
    attributes: Attributes = {"type": kind, "operation": operation}
    if sizes := re.search(r"(\d+)x(\d+)", operation):
        kernel = max(map(int, sizes.groups()))
        dilation = 2 if "dil" in operation else 1
        attributes |= {"kernel": kernel, "dilation": dilation, "padding": dilation * (kernel // 2)}
    if expansion := re.search(r"conv(\d+)_", operation):
        attributes["expansion"] = int(expansion[1])
    if operation != NONE:
        attributes["stride"] = 1
    return attributes


def wire(links: Sequence[Link], omitted: Sequence[NodeKey]) -> Wiring:
    """The nodes and arcs of sorted links. A cell with several inputs ends in a concatenation of its sums."""
    nodes: list[Attributes] = [{"cell": group} for group, _, _ in links]
    arcs: list[tuple[int, int]] = []

    def add(group: str, kind: str, operation: str, sources: list[int]) -> int:
        depth = 1 + max((nodes[source]["depth"] for source in sources), default=-1)
        arcs.extend((source, len(nodes)) for source in sources)
        nodes.append({"cell": group, "type": kind, "operation": operation, "depth": depth})
        return len(nodes) - 1

    incoming: dict[str, dict[int, list[int]]] = {}
    for index, (group, target, _) in enumerate(links):
        incoming.setdefault(group, {}).setdefault(target, []).append(index)
    for group, sums in incoming.items():
        read = {source for other, _, source in links if other == group}
        inputs = sorted((read | set(range(min(sums)))) - set(sums))
        place = {node: add(group, "input", f"input_{node}", []) for node in inputs}
        for target, members in sums.items():
            for index in members:
                source = place[links[index][2]]
                nodes[index]["depth"] = nodes[source]["depth"] + 1
                arcs.append((source, index))
            place[target] = add(group, "sum", "sum", members)
        if len(inputs) > 1:
            add(group, "concat", "concat", [place[node] for node in sums if (group, node) not in omitted])
    return Wiring(nodes, arcs)


def to_graph(architecture: Architecture) -> "nx.DiGraph":
    """The graph that `distance` compares. A `none` edge keeps its node, so that it differs from every operation."""
    import networkx as nx

    nodes, arcs = wire([edge[:3] for edge in architecture.edges], architecture.omitted)
    for node, edge in zip(nodes, architecture.edges, strict=False):
        node |= describe(edge.operation)
    graph = nx.DiGraph()
    graph.add_nodes_from(enumerate(nodes))
    graph.add_edges_from(arcs)
    return graph
