"""Scales a network of the device space until it fills a budget."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from math import log, sqrt

import numpy as np

from lnas.core.architecture import Architecture
from lnas.spaces.base import Size
from lnas.spaces.budget import MACS
from lnas.spaces.device import DEPTH, FIRST_LAYER, SHRINKS, SKIP, STAGES, WIDTHS, DeviceSpace, Shape, reduces
from lnas.spaces.sizer import WholeSizer

USUAL_MACS = 10_000_000
"""What a network is filled to where nothing limits it. A CPU trains that in a few minutes."""
SHAPES = {
    "skip skip skip  plain plain skip  plain plain skip": (32, 48, 64),
    "separable skip skip  pooled separable skip  separable separable skip": (24, 48, 128),
    "skip skip skip  pooled plain skip  pooled plain skip": (16, 32, 48),
    "separable skip skip  separable separable skip  separable separable skip": (32, 64, 96),
}
"""Where a search starts: each stage's blocks and the widths' ratios. They did best on held-out flowers and CIFAR-10."""
FIRST_SIDES = (8, 16, 32)
"""Of the first stage. The middle one is usual."""
NARROW, WIDE = 16, 64
"""More pixels are worth trying where the first stage stays the first of these wide, and likelier past the second."""
DEEP_STOCK = 48
"""The stock network takes more blocks as long as its first stage stays this wide."""


class DeviceSizer(WholeSizer):
    space: DeviceSpace

    def work(self, architecture: Architecture, size: Size) -> np.ndarray:
        return self.space.decode(architecture).work(self.task)

    def filled(self, architecture: Architecture) -> Architecture:
        return self.space.encode(self._filled(self.space.decode(architecture)))

    def fitted(self, architecture: Architecture) -> Architecture:
        return self.filled(architecture)

    def baselines(self) -> list[Architecture]:
        """The usual shapes at the likeliest resolution, and the first of them at another."""
        shapes = [Shape(1, "full", "max", widths, self._allowed(names.split())) for names, widths in SHAPES.items()]
        first, other = self._resolutions(shapes[0])
        resized = [shape._replace(shrink=first.shrink, stem=first.stem) for shape in shapes]
        return self._distinct([*resized[:2], other, *resized[2:]])

    def rivals(self, alpha: Sequence[float]) -> list[Architecture]:
        """α's blocks, at two resolutions."""
        layers = self.space.decode(self.space.derive(alpha)).layers
        usual = self.space.decode(self.baselines()[0])
        return self._distinct(self._resolutions(usual._replace(layers=layers) if any(alpha) else usual))

    def stock(self) -> Architecture | None:
        """A ResNet (He et al. 2016) at its likeliest resolution, which deepens before it gets wide.

        Its stem reduces by a stride. At equal latency that is far better than the usual stem for small images.
        """
        if not self.space.stock:
            return None

        def resnet(depth: int) -> Shape:
            layers = (("residual",) * depth + (SKIP,) * (DEPTH - depth)) * STAGES
            shape = self._resolutions(Shape(1, "full", "mean", (16, 32, 64), layers))[0]
            return shape._replace(stem="strided") if shape.stem == "pooling" else shape

        deeper = (shape for shape in map(resnet, range(DEPTH, 1, -1)) if self._first_width(shape) >= DEEP_STOCK)
        shape = next(deeper, resnet(1))
        return self.space.encode(self._filled(shape)) if self._first_width(shape) else None

    def _allowed(self, layers: Sequence[str]) -> tuple[str, ...]:
        """Where `space.operations` lacks a block, its first one stands in."""
        choices = (node.operations[node.target - 1] for node in self.space.nodes[FIRST_LAYER:])
        return tuple(
            name if name in known else next(other for other in known if other != SKIP)
            for name, known in zip(layers, choices, strict=True)
        )

    def _resolutions(self, shape: Shape) -> list[Shape]:
        """The shape at its likeliest resolution, and at the next likeliest."""
        coarse, usual, fine = (self._at(shape, side) for side in FIRST_SIDES)
        width, finer = self._first_width(usual), self._first_width(fine)
        if not width:
            return [coarse, usual]
        if width >= WIDE and finer >= NARROW:
            return [fine, usual]
        return [usual, fine if finer >= NARROW else coarse]

    def _at(self, shape: Shape, side: int) -> Shape:
        """A stride keeps more of an image than averaging does, and a pool more than a stride."""
        factor = self._side / side
        stem, by_stem = ("both", 4) if factor > 3 else ("pooling", 2) if factor > 1.5 else ("full", 1)
        return shape._replace(stem=stem, shrink=self._shrink_to(side * by_stem))

    def _first_width(self, shape: Shape) -> int:
        """0 if the shape does not fit at any width."""
        filled = self._filled(shape)
        return filled.widths[0] * (filled._replace(widths=()) == shape._replace(widths=()))

    def _shrink_to(self, side: int) -> int:
        return min(SHRINKS, key=lambda shrink: abs(log(self._side / shrink / side)))

    def _distinct(self, shapes: Sequence[Shape]) -> list[Architecture]:
        return list(dict.fromkeys(self.space.encode(self._filled(shape)) for shape in shapes))

    def _filled(self, shape: Shape) -> Shape:
        """All widths grow or shrink by one factor, and the last then takes what is left."""
        ladder = _ladder(shape.widths)
        plain = next((each for each in _plainer(shape) if self._fits(each._replace(widths=ladder[0]))), None)
        if plain is None:
            return self.space.decode(self._cheapest)

        def widest(steps: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
            return steps[bisect_left(steps, True, key=lambda widths: not self._fits(plain._replace(widths=widths))) - 1]

        *first, last = widest(ladder)
        return plain._replace(widths=widest([(*first, width) for width in WIDTHS if last <= width <= 1.5 * last]))

    def _fits(self, shape: Shape) -> bool:
        price = self.tariff.of(shape.work(self.task))
        return bool((price <= self.limits).all() if self.budget else price[MACS] <= USUAL_MACS)

    @property
    def _side(self) -> float:
        return sqrt(self.task.shape[1] * self.task.shape[2])

    @cached_property
    def _cheapest(self) -> Architecture:
        def excess(shape: Shape) -> float:
            return float((self.tariff.of(shape.work(self.task)) / self.limits).max())

        shapes = (
            Shape(shrink, "both", "max", (WIDTHS[0],) * STAGES, _only_reductions((name,) * STAGES * DEPTH))
            for shrink in SHRINKS
            for name in self.space.operations
        )
        return self.space.encode(min(shapes, key=excess))


def _nearest(width: float) -> int:
    return min(WIDTHS, key=lambda each: abs(log(each / width)))


@cache
def _ladder(widths: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The widths under a rising factor, from the narrowest until one of them is the widest."""
    factors = 2 ** (np.arange(-48, 49) / 8)
    steps = (tuple(_nearest(factor * width) for width in widths) for factor in factors if factor * max(widths) < 400)
    return list(dict.fromkeys(steps))


def _only_reductions(layers: Sequence[str]) -> tuple[str, ...]:
    return tuple(name if reduces(at) else SKIP for at, name in enumerate(layers))


def _plainer(shape: Shape) -> Iterator[Shape]:
    """The shape, and what it becomes as it loses first its layers and then its pixels."""
    yield shape
    layers = _only_reductions(shape.layers)
    for lost in range(1, len(layers) + 1):
        yield shape._replace(layers=layers[:lost] + shape.layers[lost:])
    yield from (shape._replace(layers=layers, shrink=shrink) for shrink in SHRINKS if shrink > shape.shrink)
