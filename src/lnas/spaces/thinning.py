"""The order in which a supernet's choice gives up its costly operations, to buy width within a budget."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from lnas.core.architecture import Architecture, Edge
from lnas.spaces.base import Space


def thinned(
    space: Space, architecture: Architecture, alpha: Sequence[float], prices: Sequence[float]
) -> list[Architecture]:
    """The architecture, and what it becomes as one edge after another takes one of its cheapest operations.

    `alpha` and `prices` follow `space.candidates.edges`. The edge that loses least for what it saves goes first.
    """
    score = dict(zip(space.candidates.edges, alpha, strict=True))
    price = dict(zip(space.candidates.edges, prices, strict=True))
    cheapest: dict[Edge, tuple[Edge, ...]] = {}
    importance: dict[Edge, np.floating] = {}
    for node in space.nodes:
        for rivals in node.edges():
            eligible = [edge for edge in rivals if space.eligible(node, edge)]
            least = min(price[edge] for edge in eligible)
            cheapest |= dict.fromkeys(rivals, tuple(edge for edge in eligible if price[edge] == least))
            importance |= dict.fromkeys(rivals, np.mean([score[edge] for edge in eligible]))
    floor = min(importance.values()) - np.ptp(alpha) / 100  # The least important edge still counts for a little.

    def loss(edge: Edge, costly: list[Edge]) -> float:
        """An operation's lead matters as far as its edge does. One node's costly edges stand in for each other."""
        spare = max(cheapest[edge], key=score.__getitem__)
        lead = (score[edge] - score[spare]) * (importance[edge] - floor)
        return float(lead / (price[edge] - price[spare]) / sum(other[:2] == edge[:2] for other in costly))

    def replacement(edge: Edge, edges: Sequence[Edge]) -> Edge:
        """A second pool or skip on one source would only repeat the first one's output, so they take turns."""
        uses = Counter((other.group, other.source, other.operation) for other in edges)
        return min(cheapest[edge], key=lambda new: (uses[new.group, new.source, new.operation], -score[new]))

    steps = [architecture]
    while costly := [edge for edge in steps[-1].edges if edge not in cheapest[edge]]:
        edges, leaving = steps[-1].edges, min(costly, key=partial(loss, costly=costly))
        steps.append(space.join([[replacement(edge, edges) if edge == leaving else edge for edge in edges]]))
    return steps
