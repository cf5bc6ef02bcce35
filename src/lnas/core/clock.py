"""How a run divides `budget.time`, and what is left of it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lnas.core.records import Record


class Timetable(Record):
    """`timings/timetable.json`: what changes so that a run ends within `budget.time`."""

    method: dict[str, Any] = {}
    """New values for the method's fields."""
    trainer: dict[str, Any] = {}
    """And for the search's Trainer."""
    least: float = 0.0
    """The seconds that the search cannot do without."""
    macs: int | None = None
    """The largest network whose training has time to finish."""
    delivery: float = 0.0
    """The seconds that are kept for testing, exporting and reporting."""


class Clock:
    """`end` is in seconds of `time.time`, which all of a machine's ranks share. Without a budget it never comes."""

    def __init__(self, end: float = math.inf) -> None:
        self.end = end

    def __bool__(self) -> bool:
        return math.isfinite(self.end)

    @property
    def left(self) -> float:
        return self.end - time.time()

    @contextmanager
    def limited(self, share: float = 1.0, reserve: float = 0.0) -> Iterator[None]:
        """For a part of the work: this share of what is left, once `reserve` seconds are set aside."""
        end = self.end
        self.end = time.time() + share * (self.left - reserve)
        try:
            yield
        finally:
            self.end = end
