"""Fits a pretrained network to a budget, losing as little as the Shapley values expect."""

from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from math import sqrt

import numpy as np

from lnas.core.architecture import Architecture
from lnas.nn.pruning.anatomy import Bundle, Stop, ancestors
from lnas.nn.pruning.costs import Ledger
from lnas.spaces.base import Size
from lnas.spaces.budget import BYTES, LATENCY, MACS, PARAMS
from lnas.spaces.pretrained import PretrainedSpace
from lnas.spaces.sizer import WholeSizer

MOST_ENLARGEMENT = 4
"""Small images gain from being enlarged, up to about this factor."""
LAST_RESORT = 1e4
Losses = list[dict[int, float]]
"""For each bundle, what each of its widths is expected to lose."""


class CutSizer(WholeSizer):
    space: PretrainedSpace

    def work(self, architecture: Architecture, size: Size) -> np.ndarray:
        return self._work(*self.space.decode(architecture))

    def fitted(self, architecture: Architecture) -> Architecture:
        """Narrowed as little as can be, or else cut afresh."""
        if self.admits(architecture):
            return architecture
        side, stop, widths = self.space.decode(architecture)
        indifferent = [0.0] * len(self.space.candidates.edges)
        return self._fitted(side, stop, self._losses(indifferent), widths) or self.derive(indifferent)

    def rivals(self, alpha: Sequence[float]) -> list[Architecture]:
        """Cuts that fill the budget, for a screen to compare: the likeliest, then the plain cut, then the others.

        At each side, the likeliest stops where the whole network first exceeds the budget, so that least is cut. Its
        rivals stop deeper and are narrower.
        """
        if (key := tuple(alpha)) not in self._rivals:
            self.check()
            self._rivals[key] = self._cuts(self._losses(alpha))
        return self._rivals[key]

    def _cuts(self, losses: Losses) -> list[Architecture]:
        sides = self._sides()
        by_side = [[*filter(None, (self._fitted(side, stop, losses) for stop in self._stops(side)))] for side in sides]
        by_depth = [cuts[depth] for depth in range(2) for cuts in by_side if depth < len(cuts)]
        if not by_depth:  # So tight a budget that every block is cut to little.
            stops = range(len(self.space.stops) - 1, -1, -1)
            by_depth = [next(filter(None, (self._fitted(min(self.space.sides), stop, losses) for stop in stops)))]
        return list(dict.fromkeys(map(self.space.canonical, [by_depth[0], *self.baselines(), *by_depth[1:]])))

    def baselines(self) -> list[Architecture]:
        """The plain cut, of as many whole blocks as fit, at the likeliest side that has one."""
        ends = [at for at, stop in enumerate(self.space.stops) if not stop.is_inside]
        fitting = ((side, stop) for side in self._sides() for stop in ends[::-1] if self._fits(side, stop, self._whole))
        return [self.space.encode(side, stop, self._whole) for side, stop in islice(fitting, 1)]

    def _sides(self) -> list[int]:
        """Those that are worth trying, the likeliest first. A larger one is better unless it costs depth."""
        if self.space.is_own:
            return [0]
        most = MOST_ENLARGEMENT * sqrt(self.task.shape[1] * self.task.shape[2])
        sides = sorted({side for side in self.space.sides if side <= most} or {min(self.space.sides)}, reverse=True)
        if not self._limits_pixels:
            return sides[:1]
        # Sides that reach the same depth as a larger one are dropped.
        by_depth = {self._stops(side)[0]: side for side in reversed(sides)}
        depths = np.array(list(by_depth)) / len(self.space.stops)
        return [list(by_depth.values())[at] for at in np.argsort(np.abs(depths - 2 / 3), kind="stable")]

    def _stops(self, side: int) -> list[int]:
        """The first two at which the uncut network is too large. Hidden channels make a better head than a block's
        narrow output, and spare the weights of its last layer."""
        stops: list[Stop] = self.space.stops
        useful = [at for at, stop in enumerate(stops) if stop.is_inside or at == len(stops) - 1]
        return [at for at in useful if not self._fits(side, at, self._whole)][:2] or useful[-1:]

    def _fitted(self, side: int, stop: int, losses: Losses, most: np.ndarray | None = None) -> Architecture | None:
        """Narrows whichever bundle loses least for what it saves, and then gives back whatever still fits.

        A layer's cost is the product of two widths, so this is no knapsack that a solver could take.
        """
        most = self._whole if most is None else most
        widths, head = most.copy(), self._head(stop)

        def moves(is_narrower: bool) -> list[tuple[float, np.ndarray]]:
            """Each with what it loses for the cost that it frees."""
            found, before = [], self._cost(side, stop, widths)
            weights = (before > self.limits if is_narrower else 1) / self.limits
            for at, options in enumerate(losses):
                for width, loss in options.items():
                    if (
                        most[at] >= width != widths[at]
                        and (width < widths[at]) == is_narrower
                        and (width or at != head)
                    ):
                        changed = widths.copy()
                        changed[at] = width
                        after = self._cost(side, stop, changed)
                        # Freeing more than is needed is worth nothing.
                        saved = (before - np.maximum(after, np.minimum(before, self.limits) * is_narrower)) @ weights
                        if saved and (is_narrower or (after <= self.limits).all()):
                            found.append(((loss - options[widths[at]]) / saved, changed))
            return found

        while not self._fits(side, stop, widths):
            if not (narrower := moves(True)):
                return None
            widths = min(narrower, key=lambda move: move[0])[1]
        while self.budget and (wider := moves(False)):
            widths = max(wider, key=lambda move: move[0])[1]
        return self.space.encode(side, stop, widths)

    def _losses(self, alpha: Sequence[float]) -> Losses:
        """Where α has no opinion, as for channels that only the head reads, a cut loses a little by its square."""
        score, losses = dict(zip(self.space.candidates.edges, alpha, strict=True)), []
        slight, spared = 1e-3 * (np.abs(alpha).mean() or 1), self._spared()
        for node, bundle in zip(self.space.nodes[2:], self.space.bundles, strict=True):
            options = zip(bundle.widths, node.edges()[0], strict=True)
            losses.append({width: slight * (1 - width / bundle.units) ** 2 - score[edge] for width, edge in options})
            if bundle in spared:
                losses[-1] = {width: LAST_RESORT * loss for width, loss in losses[-1].items()}
        return losses

    def _spared(self) -> set[Bundle]:
        """Those of the blocks that can stay frozen. Cutting them would save few parameters, and thaw them."""
        space, side = self.space, self._sides()[0]
        if space.is_own or self._limits_pixels:
            return set()
        share = space.frozen * self.limits[[PARAMS, BYTES]]
        ends = [
            own.node
            for at, own in enumerate(space.stops)
            if not own.is_inside and (self._cost(side, at, self._whole)[[PARAMS, BYTES]] <= share).all()
        ]
        carried = space.anatomy(None, space.search_side).carried
        return {carried[node] for end in ends[-1:] for node in ancestors(end) if node in carried}

    def _head(self, stop: int) -> int | None:
        """The bundle that the head reads."""
        space = self.space
        bundle = space.anatomy(None, space.search_side).carried.get(space.stops[stop].node)
        return space.bundles.index(bundle) if bundle else None

    def _fits(self, side: int, stop: int, widths: np.ndarray) -> bool:
        return bool((self._cost(side, stop, widths) <= self.limits).all())

    def _cost(self, side: int, stop: int, widths: np.ndarray) -> np.ndarray:
        return self.tariff.of(self._work(side, stop, widths))

    def _work(self, side: int, stop: int, widths: np.ndarray) -> np.ndarray:
        if side not in self._ledgers:
            anatomy = self.space.anatomy(self.task, side)
            self._ledgers[side] = Ledger(anatomy), self.space.stops_of(anatomy)
        ledger, stops = self._ledgers[side]
        return ledger.work(stops[stop].node, widths, 0 if self.space.is_own else len(self.task.classes))

    @property
    def _limits_pixels(self) -> bool:
        return bool(np.isfinite(self.limits[[MACS, LATENCY]]).any())

    @cached_property
    def _rivals(self) -> dict[tuple[float, ...], list[Architecture]]:
        return {}

    @cached_property
    def _ledgers(self) -> dict[int, tuple[Ledger, list[Stop]]]:
        return {}

    @cached_property
    def _whole(self) -> np.ndarray:
        return np.array([bundle.units for bundle in self.space.bundles])

    @cached_property
    def _cheapest(self) -> Architecture:
        narrowest = [bundle.widths[-1] for bundle in self.space.bundles]
        return self.space.encode(min(self.space.sides), 0, narrowest)
