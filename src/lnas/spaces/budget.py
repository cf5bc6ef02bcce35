"""Hard limits on the deployed network, met by its width and depth and by its operations."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from math import sqrt
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator

from lnas.core.architecture import Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.task import Task
from lnas.nn.cost import Cost, count, itemise
from lnas.spaces.base import Block, Size, Space
from lnas.spaces.thinning import thinned

COSTS = Cost._fields
"""What a budget can limit. Arrays of costs and of limits have this order."""
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}


def _amount(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"(\d*\.?\d+) ?([kmgb]?)", value.strip().lower())
    if not match:
        raise ValueError("write a number such as 300000, 300k or 1.5M")
    return int(Decimal(match[1]) * _UNITS[match[2]])


Amount = Annotated[Count | None, BeforeValidator(_amount)]


@settings
class Budget:
    """Hard limits on the deployed network, as numbers or as text such as `300k` or `1.5M`."""

    params: Amount = None
    macs: Amount = None
    """Multiply-adds for one image or one node."""
    cut: Literal["both", "size", "operations"] = "both"
    """What gives way first. The other gives way only if that is not enough. `both` shares the cut between them."""

    @property
    def limits(self) -> np.ndarray:
        return np.array([getattr(self, name) or np.inf for name in COSTS])

    def __bool__(self) -> bool:
        return bool(np.isfinite(self.limits).any())


class Prices:
    """A network's cost at one size, as a fixed part plus a price for each edge."""

    def __init__(self, space: Space, task: Task, size: Size) -> None:
        self.space = space
        with torch.random.fork_rng(devices=[]):
            network = space.network(space.candidates, task, size)
        whole, items = itemise(network, task)
        self.fixed = np.array(whole) - np.sum(items, 0)
        self.edges: dict[Edge, np.ndarray] = defaultdict(lambda: np.zeros(len(COSTS), int))
        for edge, item in zip(network.edges, items, strict=True):
            self.edges[edge] += item

    def of(self, architecture: Architecture) -> np.ndarray:
        return np.asarray(self.fixed + sum(self.edges[edge] for edge in architecture.edges))

    def column(self, cost: str) -> list[int]:
        """Each candidate edge's price in one of the costs."""
        return [int(self.edges[edge][COSTS.index(cost)]) for edge in self.space.candidates.edges]

    def best(self, scores: Sequence[float] | np.ndarray, limits: np.ndarray) -> Architecture | None:
        """The architecture of the highest total score within the limits: a multiple-choice knapsack."""
        from scipy.optimize import LinearConstraint, milp

        edges, nodes = self.space.candidates.edges, self.space.nodes
        allowed = {e for node in nodes for rivals in node.edges() for e in rivals if self.space.eligible(node, e)}
        rules = [LinearConstraint([e not in allowed for e in edges], 0, 0)]
        for node in nodes:
            kept = node.keep or len(node.operations)
            rules.append(LinearConstraint([e[:2] == node[:2] for e in edges], kept, kept))
            if not node.repeats:
                rules += [LinearConstraint([e in rivals for e in edges], 0, 1) for rivals in node.edges()]
        prices, scale = np.array([self.column(cost) for cost in COSTS]), np.ptp(scores) or 1
        # The solver allows itself a tolerance. If its answer is over the limit by that much, it is asked for less.
        for margin in (0, 1e-6, 1e-4):
            rule = LinearConstraint(prices, -np.inf, limits * (1 - margin) - self.fixed)
            objective = -1e3 * np.asarray(scores, float) / scale
            solution = milp(objective, constraints=[*rules, rule], integrality=1, options={"mip_rel_gap": 0})
            if solution.x is None:
                return None
            found = self.space.join([edge] * round(times) for edge, times in zip(edges, solution.x, strict=True))
            if (self.of(found) <= limits).all():
                return found
        return None

    def cheapest(self, cost: str) -> int:
        """The least of one cost that any architecture has."""
        found = self.best(np.negative(self.column(cost)), Budget().limits)
        assert found is not None
        return int(self.of(found)[COSTS.index(cost)])


class Sizer:
    """Fits architectures to a budget. `size` is what they get if the budget allows; `copies` share the budget."""

    def __init__(self, space: Space, task: Task, size: Size, budget: Budget, copies: int = 1) -> None:
        self.space, self.task, self.size, self.budget, self.copies = space, task, size, budget, copies
        self.limits = np.floor(budget.limits / copies)
        self._sizes: dict[Architecture, Size] = {}

    def cost(self, architecture: Architecture, size: Size) -> Cost:
        with torch.random.fork_rng(devices=[]):
            return count(self.space.network(architecture, self.task, size), self.task)

    @cached_property
    def prices(self) -> Prices:
        """At the size where operations must fit. Raises if no architecture fits at any size."""
        keeps_size = self.budget.cut == "operations"
        for size in [self.size, self.space.smallest] if keeps_size else [self.space.smallest]:
            prices = Prices(self.space, self.task, size)
            if prices.best(np.zeros(len(self.space.candidates.edges)), self.limits) is not None:
                return prices
        raise self._refusal(f"network of space={self.space.name}", [prices.cheapest(cost) for cost in COSTS])

    def check(self, architecture: Architecture | None = None) -> None:
        """Refuse a budget that this architecture, or else every one, exceeds at any size."""
        if architecture:
            self.size_for(architecture)
        elif self.budget:
            _ = self.prices

    def admits(self, architecture: Architecture) -> bool:
        return not self.budget or bool((self.prices.of(architecture) <= self.limits).all())

    def baselines(self) -> list[Architecture]:
        """What a user would take without a search. Every method has them among its candidates."""
        return []

    def cheapest(self, blocks: Sequence[Block]) -> Block:
        """Of the ways to fill one node."""
        return min(blocks, key=lambda block: sum((self.prices.edges[edge] / self.limits).sum() for edge in block))

    def derive(self, alpha: Sequence[float]) -> Architecture:
        """The architecture that a supernet's α chooses within the budget."""
        found = self.space.derive(alpha)
        if not self.admits(found):
            best = self.prices.best(alpha, self.limits)
            assert best is not None
            found = best
        if self.budget.cut != "both" or (size := self.size_for(found)) == self.size:
            return found
        # A supernet has one width, so it cannot tell what width is worth. Each therefore bears the same factor of the
        # cut, until the operations are halfway to their cheapest: past that, the cell would lose what the search found.
        excess = np.array(self.cost(found, self.size)) / self.limits
        tightest = int(excess.argmax())
        prices = Prices(self.space, self.task, size._replace(cells=self.space.cells))  # The depth that α describes.
        steps = list(filter(self.admits, thinned(self.space, found, alpha, prices.column(COSTS[tightest]))))
        costs = np.array([prices.of(step)[tightest] for step in steps])
        aim = costs[0] / sqrt(min(excess[tightest], costs[0] / costs[-1]))
        return steps[np.abs(np.log(costs / aim)).argmin()]

    def size_for(self, architecture: Architecture) -> Size:
        """Width and depth shrink together until the network fits, and then it takes the most width that still does."""
        if architecture not in self._sizes:
            self._sizes[architecture] = self._largest_size(architecture)
        return self._sizes[architecture]

    def _largest_size(self, architecture: Architecture) -> Size:
        def exceeds(size: Size) -> bool:
            return bool((self.cost(architecture, size) > self.limits).any())

        if not self.budget or not exceeds(self.size):
            return self.size
        least, (channels, cells) = self.space.smallest, self.size
        if exceeds(least):
            raise self._refusal("network of this architecture", self.cost(architecture, least))
        widths = range(least.channels, channels + 1)
        ladder = [least, *(Size(width, max(least.cells, round(cells * sqrt(width / channels)))) for width in widths)]
        depth = ladder[bisect_left(ladder, True, key=exceeds) - 1].cells
        return Size(widths[bisect_left(widths, True, key=lambda width: exceeds(Size(width, depth))) - 1], depth)

    def _refusal(self, what: str, minimum: Sequence[int]) -> InputError:
        asked = [(name, getattr(self.budget, name), least) for name, least in zip(COSTS, minimum, strict=True)]
        limits = " and ".join(f"budget.{name}={limit:,}" for name, limit, _ in asked if limit)
        needs = " and ".join(f"{least * self.copies:,} {name}" for name, limit, least in asked if limit)
        each = f" for an ensemble of {self.copies}" if self.copies > 1 else ""
        return InputError(f"{limits} cannot be met. The minimum for a {what} is {needs}{each}.")
