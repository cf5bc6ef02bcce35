"""Amounts as people type them, such as `300k`, `200kB`, `1.5ms` or `1h30m`, and back."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import NamedTuple

_TERM = r"(\d*\.?\d+(?:e-?\d+)?) ?([a-zµμ]*) ?"


class Unit(NamedTuple):
    factors: Mapping[str, int | str]
    """By suffix, in lower case."""
    examples: str
    is_whole: bool = False

    def read(self, value: object) -> int | float:
        """A positive amount, from a number or from text. ValueError says what to write."""
        text = str(value).strip().lower() if isinstance(value, str | Real) else ""
        terms = re.findall(_TERM, text) if re.fullmatch(f"(?:{_TERM})+", text[:40]) else []
        suffixes = [suffix for _, suffix in terms]
        # Only a duration has several terms, and each of them has its unit.
        is_sum = len(terms) > 1 and (self.is_whole or "" in suffixes)
        if not terms or len(text) > 40 or is_sum or not set(suffixes) <= self.factors.keys():
            raise ValueError(f"write {self.examples}")
        amount = float(sum(Decimal(number) * Decimal(self.factors[suffix]) for number, suffix in terms))
        if not (math.isfinite(amount) and (amount >= 1 if self.is_whole else amount > 0)):
            raise ValueError(f"write an amount above 0, such as {self.examples}")
        return int(amount) if self.is_whole else amount


_POWERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}
COUNT = Unit(_POWERS | {"b": 10**9}, "a number such as 300000, 300k or 1.5M", is_whole=True)
BYTES = Unit(
    _POWERS | {f"{name}b": factor for name, factor in _POWERS.items()} | {"kib": 2**10, "mib": 2**20, "gib": 2**30},
    "a size such as 200kB or 1.5MB",
    is_whole=True,
)
MILLISECONDS = Unit(
    {"": 1, "ms": 1, "s": 1000} | dict.fromkeys(["us", "µs", "μs"], "0.001"), "a latency such as 2ms or 500us"
)
SECONDS = Unit(
    dict.fromkeys(["", "s", "sec", "second", "seconds"], 1)
    | dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60)
    | dict.fromkeys(["h", "hr", "hour", "hours"], 3600)
    | dict.fromkeys(["d", "day", "days"], 86400),
    "a time such as 90s, 5m or 1h30m",
)


def latency_text(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 100 else f"{milliseconds:.3g} ms"


def bytes_text(size: float) -> str:
    return f"{size / 1e6:,.2f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
