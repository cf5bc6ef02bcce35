"""Meets a budget with a network's width and depth, and with its operations."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, sqrt
from typing import Any

import numpy as np
import torch

from lnas.core.architecture import Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.core.units import latency_text
from lnas.nn.cost import Cost, cost_of, itemise
from lnas.nn.network import Network
from lnas.spaces.base import Block, Size, Space
from lnas.spaces.budget import COSTS, LATENCY, MEASURED, Budget
from lnas.spaces.tariff import Tariff
from lnas.spaces.thinning import thinned


class Prices:
    """A network's cost at one size, as a fixed part plus a price for each edge."""

    def __init__(self, space: Space, task: Task, size: Size, tariff: Tariff | None = None) -> None:
        self.space, tariff = space, tariff or Tariff()
        network = _network(space, space.candidates, task, size)
        whole, items = itemise(network, task)
        self.fixed = tariff.of(whole - np.sum(items, 0))
        self.edges: dict[Edge, np.ndarray] = defaultdict(lambda: np.zeros(len(COSTS)))
        for edge, item in zip(network.edges, items, strict=True):
            self.edges[edge] += tariff.of(item)
        if np.any(tariff.rates):  # Sums do not quite add up over the edges. The price is exact where it is least.
            least = self.cheapest(1 / tariff.of(whole).clip(1e-9))
            self.fixed += tariff.of(itemise(_network(space, least, task, size), task)[0]) - self.of(least)

    def of(self, architecture: Architecture) -> np.ndarray:
        return np.asarray(self.fixed + sum(self.edges[edge] for edge in architecture.edges))

    def column(self, cost: int) -> list[float]:
        """Each candidate edge's price in one of the costs."""
        return [float(self.edges[edge][cost]) for edge in self.space.candidates.edges]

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
        prices, scale = np.array([self.column(cost) for cost in range(len(COSTS))]), np.ptp(scores) or 1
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

    def cheapest(self, weights: np.ndarray) -> Architecture:
        """By a weighted sum of the costs."""
        found = self.best([-self.edges[edge] @ weights for edge in self.space.candidates.edges], Budget().limits)
        assert found is not None
        return found


@dataclass(eq=False)
class Sizer:
    """Fits architectures to a budget. `size` is what they get if the budget allows; `copies` share the budget."""

    space: Space
    task: Task
    size: Size
    budget: Budget
    copies: int = 1
    tariff: Tariff = field(default_factory=Tariff)
    latencies: Mapping[str, float] | None = None
    """A user's table, by the architecture's text. It holds at any size, and admits no architecture that it lacks."""
    is_fixed: bool = False
    """Whether the size must stay, since there are weights for it."""

    def __post_init__(self) -> None:
        self.limits = self.budget.limits / self.copies
        self.limits[MEASURED] *= self.tariff.margins
        self._sizes: dict[Architecture, Size] = {}
        self._works: dict[tuple[Architecture, Size], np.ndarray] = {}

    def work(self, architecture: Architecture, size: Size) -> np.ndarray:
        if (architecture, size) not in self._works:
            self._works[architecture, size] = itemise(_network(self.space, architecture, self.task, size), self.task)[0]
        return self._works[architecture, size].copy()

    def cost(self, architecture: Architecture, size: Size) -> Cost:
        return cost_of(self.work(architecture, size))

    def price(self, architecture: Architecture, size: Size | None = None) -> np.ndarray:
        """Every cost, with those that take an export as the tariff expects them. By default, at the least size."""
        price = self.tariff.of(self.work(architecture, size)) if size else self._least_price(architecture)
        if self.latencies is not None:
            price[LATENCY] = self.latencies.get(str(architecture), np.inf)
        return price

    @cached_property
    def prices(self) -> Prices:
        """At the size where operations must fit. Raises if no architecture fits at any size."""
        keeps_size = self.budget.cut == "operations"
        for size in [self.size, self.space.smallest] if keeps_size else [self.space.smallest]:
            prices = Prices(self.space, self.task, size, self.tariff)
            if prices.best(np.zeros(len(self.space.candidates.edges)), self.limits) is not None:
                return prices
        least = [prices.of(prices.cheapest(weights)) @ weights for weights in np.eye(len(COSTS))]
        raise self._refusal(f"network of space={self.space.name}", least)

    @cached_property
    def listed(self) -> list[Architecture] | None:
        """Where latencies come from a table: those of its rows that lie in the space and fit the budget."""
        if self.latencies is None:
            return None
        rows = list(filter(self.space.has, map(Architecture.parse, self.latencies)))
        if not rows:
            raise InputError(f"{self.budget.device} has no architecture of space={self.space.name} as it is set.")
        if not (admitted := list(filter(self.admits, rows))):
            raise self._refusal("network in budget.device", np.min(list(map(self.price, rows)), 0))
        return admitted

    def check(self, architecture: Architecture | None = None) -> None:
        """Refuse a budget that this architecture, or else every one, exceeds at any size."""
        if architecture:
            self.size_for(architecture)
        elif self.budget:
            _ = self.prices, self.listed

    def admits(self, architecture: Architecture) -> bool:
        return not self.budget or bool((self.price(architecture) <= self.limits).all())

    def smallest(self, architecture: Architecture | None = None) -> tuple[Architecture, Size]:
        """The cheapest network of this architecture, or else of any. It need not fit."""
        size = self.size if self.is_fixed else self.space.smallest
        return architecture or Prices(self.space, self.task, size, self.tariff).cheapest(1 / self.limits), size

    def typical(self) -> Architecture:
        """One that a search might return, to time before there is any."""
        alpha = np.random.default_rng(0).random(len(self.space.candidates.edges))
        return self.derive((alpha * (not self.space.is_sized)).tolist())

    def baselines(self) -> list[Architecture]:
        """What a user would take without a search. Every method has them among its candidates."""
        return []

    def stock(self) -> Architecture | None:
        """A hand-made network within the budget, to train beside the searched one."""
        return None

    def rivals(self, alpha: Sequence[float]) -> list[Architecture]:
        """For a screen to compare, where a supernet cannot value every choice. The likeliest comes first."""
        return []

    def filled(self, architecture: Architecture) -> Architecture:
        """As large as the budget allows, where an architecture says its own size."""
        return architecture

    def fitted(self, architecture: Architecture) -> Architecture:
        """The nearest that the budget admits."""
        if self.admits(architecture):
            return architecture
        return self._best([float(edge in architecture.edges) for edge in self.space.candidates.edges])

    def cheapest(self, blocks: Sequence[Block]) -> Block:
        """Of the ways to fill one node."""
        return min(blocks, key=lambda block: sum((self.prices.edges[edge] / self.limits).sum() for edge in block))

    def derive(self, alpha: Sequence[float]) -> Architecture:
        """The architecture that a supernet's α chooses within the budget."""
        found = self.space.derive(alpha)
        if not self.admits(found):
            found = self._best(alpha)
        if self.budget.cut != "both" or (size := self.size_for(found)) == self.size:
            return found
        # A supernet has one width, so it cannot tell what width is worth. Each therefore bears the same factor of the
        # cut, until the operations are halfway to their cheapest: past that, the cell would lose what the search found.
        excess = self.price(found, self.size) / self.limits
        tightest = int(excess.argmax())
        # At the depth that α describes.
        prices = Prices(self.space, self.task, size._replace(cells=self.space.cells), self.tariff)
        steps = list(filter(self.admits, thinned(self.space, found, alpha, prices.column(tightest))))
        costs = np.array([prices.of(step)[tightest] for step in steps])
        aim = costs[0] / sqrt(min(excess[tightest], costs[0] / costs[-1]))
        return steps[np.abs(np.log(costs / aim)).argmin()]

    def size_for(self, architecture: Architecture) -> Size:
        """Width and depth shrink together until the network fits, and then it takes the most width that still does."""
        if architecture not in self._sizes:
            self._sizes[architecture] = self._largest_size(architecture)
        return self._sizes[architecture]

    def _best(self, scores: Sequence[float]) -> Architecture:
        if self.listed:
            return max(self.listed, key=lambda row: self.space.weight(row, scores))
        best = self.prices.best(scores, self.limits)
        assert best is not None
        return best

    def _least_price(self, architecture: Architecture) -> np.ndarray:
        return self.prices.of(architecture)

    def _largest_size(self, architecture: Architecture) -> Size:
        def exceeds(size: Size) -> bool:
            return bool((self.price(architecture, size) > self.limits).any())

        if not self.budget or not exceeds(self.size):
            return self.size
        least, (channels, cells) = self.smallest(architecture)[1], self.size
        if exceeds(least):
            # Prices of latency and bytes are not quite those of the whole network. Its measurement will decide.
            is_searched = self.space.has(architecture) and not self.is_fixed
            if self.budget.is_measured and is_searched and self.admits(architecture):
                return least
            raise self._refusal("network of this architecture", self.price(architecture, least))
        widths = range(least.channels, channels + 1)
        ladder = [least, *(Size(width, max(least.cells, round(cells * sqrt(width / channels)))) for width in widths)]
        depth = ladder[bisect_left(ladder, True, key=exceeds) - 1].cells
        return Size(widths[bisect_left(widths, True, key=lambda width: exceeds(Size(width, depth))) - 1], depth)

    def _refusal(self, what: str, minimum: Any) -> InputError:
        if np.isinf(minimum[LATENCY]):
            return InputError(f"{self.budget.device} has no latency for this architecture.")
        asked = [at for at, name in enumerate(COSTS) if getattr(self.budget, name)]
        limits = " and ".join(f"budget.{COSTS[at]}={_amount(at, self.budget.limits[at])}" for at in asked)
        needs = " and ".join(f"{_amount(at, minimum[at] * self.copies)} {COSTS[at]}" for at in asked)
        each = f" for an ensemble of {self.copies}" if self.copies > 1 else ""
        return InputError(f"{limits} cannot be met. The minimum for a {what} is {needs}{each}.")


class WholeSizer(Sizer):
    """For a space whose architectures say their own size, so that each fits or does not."""

    def check(self, architecture: Architecture | None = None) -> None:
        if architecture:
            self.size_for(architecture)
        elif not self.admits(least := self.smallest()[0]):
            raise self._refusal(f"network of space={self.space.name}", self.price(least))

    def size_for(self, architecture: Architecture) -> Size:
        if not self.admits(architecture):
            raise self._refusal("network of this architecture", self.price(architecture))
        return self.size

    def smallest(self, architecture: Architecture | None = None) -> tuple[Architecture, Size]:
        return architecture or self._cheapest, self.size

    def cheapest(self, blocks: Sequence[Block]) -> Block:
        return (self._cheapest.edges[blocks[0][0].source],)

    def derive(self, alpha: Sequence[float]) -> Architecture:
        return self.rivals(alpha)[0]

    def _least_price(self, architecture: Architecture) -> np.ndarray:
        return self.tariff.of(self.work(architecture, self.size))

    @cached_property
    def _cheapest(self) -> Architecture:
        raise NotImplementedError


def _network(space: Space, architecture: Architecture, task: Task, size: Size) -> Network:
    with torch.random.fork_rng(devices=[]):
        return space.network(architecture, task, size)


def _amount(cost: int, value: float) -> str:
    return latency_text(value).replace(" ", "") if cost == LATENCY else f"{ceil(value):,}"
