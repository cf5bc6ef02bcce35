"""What a network's work costs on one device, in milliseconds and bytes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.records import Record, StoredArchitecture
from lnas.nn.cost import Work
from lnas.spaces.base import Size
from lnas.spaces.budget import MEASURED


class Timing(Record):
    """An export of one network, as it was measured."""

    architecture: StoredArchitecture
    channels: int
    cells: int
    latency_ms: float
    bytes: int
    seconds: float
    """That exporting and measuring it took."""

    @property
    def size(self) -> Size:
        return Size(self.channels, self.cells)

    @property
    def measured(self) -> np.ndarray:
        return np.array([self.latency_ms, self.bytes])


class Tariff(Record):
    """`timings/tariff.json`. Without rates, a network has only its parameters and multiply-adds."""

    rates: Sequence[Sequence[float]] = ((0.0,) * len(Work._fields),) * len(MEASURED)
    """The milliseconds, and then the bytes, for one unit of each kind of `Work`."""
    margins: tuple[float, float] = (1.0, 1.0)
    """The share of each of those limits that a network may take, so that the next measurement is within it too."""
    timings: Sequence[Timing] = ()
    """That the rates were corrected by."""

    @classmethod
    def fitted(cls, works: np.ndarray, measured: np.ndarray, margins: tuple[float, float]) -> Self:
        """With the least relative error on some probes, each a row of both arrays."""
        from scipy.optimize import nnls

        # Plain multiply-adds are counted again by their kind, and a weight costs no time beyond its use.
        for_latency = np.array(Work(0, 0, 1, 1, 1, 1, 1))
        for_bytes = np.array(Work(params=1, operators=1, calls=1))
        scales = works.max(0)
        rates = [
            (nnls(works * used / scales / column[:, None], np.ones(len(works)))[0] / scales).tolist()
            for used, column in zip((for_latency, for_bytes), measured.T, strict=True)
        ]
        return cls(rates=rates, margins=margins)

    def of(self, work: np.ndarray) -> np.ndarray:
        """In the order of `COSTS`."""
        return np.asarray(self._matrix @ work)

    def corrected(self, work: np.ndarray, timing: Timing, caution: float = 1.0) -> "Tariff":
        """Scaled so that it gives what was measured for this work, times `caution`."""
        expected = self.of(work)[MEASURED]
        factors = np.divide(caution * timing.measured, expected, out=np.zeros(len(MEASURED)), where=expected > 0)
        rates = (np.array(self.rates) * factors[:, None]).tolist()
        return Tariff(rates=rates, margins=self.margins, timings=[*self.timings, timing])

    def timing_of(self, architecture: Architecture, size: Size) -> Timing | None:
        return next((each for each in self.timings if (each.architecture, each.size) == (architecture, size)), None)

    @cached_property
    def _matrix(self) -> np.ndarray:
        return np.vstack([np.eye(2, len(Work._fields)), self.rates])
