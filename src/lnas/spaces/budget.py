"""Hard limits on the deployed network, and on the time that it takes to get it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator

from lnas.core import units
from lnas.core.errors import InputError
from lnas.core.settings import settings
from lnas.core.targets import TARGET, is_table

CostName = Literal["params", "macs", "latency", "bytes"]
COSTS: tuple[CostName, ...] = ("params", "macs", "latency", "bytes")
"""What a budget can limit in a network. Arrays of costs and of limits have this order."""
PARAMS, MACS, LATENCY, BYTES = range(len(COSTS))
MEASURED = [LATENCY, BYTES]
"""The costs that only an export shows for certain."""
MOST_POINTS = 16


def _limit(unit: units.Unit, value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return None if value is None else unit.read(value)
    if not 0 < len(value) <= MOST_POINTS:
        raise ValueError(f"a list has 1 to {MOST_POINTS} limits")
    return tuple(map(unit.read, value)) if len(value) > 1 else unit.read(value[0])


def _device(value: Any) -> Any:
    """A run's settings hold a function by its name."""
    if isinstance(value, Mapping):
        return next(iter(value.values())) if TARGET not in value else value[TARGET]
    if isinstance(value, Path) or (isinstance(value, str) and is_table(value)):
        return str(Path(value).expanduser().absolute())
    if value is None or isinstance(value, str) or callable(value):
        return value
    raise ValueError("give a CSV file, or a function or its name")


Counts = Annotated[int | tuple[int, ...] | None, PlainValidator(partial(_limit, units.COUNT))]
Sizes = Annotated[int | tuple[int, ...] | None, PlainValidator(partial(_limit, units.BYTES))]
Latencies = Annotated[float | tuple[float, ...] | None, PlainValidator(partial(_limit, units.MILLISECONDS))]
Seconds = Annotated[float | None, PlainValidator(lambda value: None if value is None else units.SECONDS.read(value))]
Device = Annotated[str | Callable[[Path], float] | None, PlainValidator(_device)]


@settings
class Budget:
    """Hard limits, as numbers or as text such as `300k`, `2ms` or `200kB`. A list of them asks for a model at each."""

    params: Counts = None
    macs: Counts = None
    """Multiply-adds for one image or one node."""
    latency: Latencies = None
    """The median for one image, of `model.onnx` in ONNX Runtime on one thread. A number is in milliseconds."""
    bytes: Sizes = None
    """Of `model.onnx`."""
    time: Seconds = None
    """Of the whole call or command, such as `5m`. A number is in seconds."""
    cut: Literal["both", "size", "operations"] = "both"
    """What gives way first. The other gives way only if that is not enough. `both` shares the cut between them."""
    device: Device = None
    """Another device's latencies: a CSV file of architectures, or a function from an ONNX file to milliseconds."""
    column: str | None = None
    """Of that CSV file, if it has several."""

    def __post_init__(self) -> None:
        if len({len(getattr(self, name)) for name in self.listed}) > 1:
            raise InputError(f"budget.{' and budget.'.join(self.listed)} are paired in order, so need equal lengths.")
        if self.device and not self.latency:
            raise InputError("budget.device says where budget.latency holds, so it needs one.")
        if self.column and not is_table(self.device):
            raise InputError("budget.column names a column of budget.device, which is not set to a CSV file.")

    @property
    def listed(self) -> list[CostName]:
        """The costs that have several limits."""
        return [name for name in COSTS if isinstance(getattr(self, name), tuple)]

    @property
    def points(self) -> list["Budget"]:
        """One budget for each place in the lists."""
        rows = zip(*(getattr(self, name) for name in self.listed), strict=True)
        return [replace(self, **dict(zip(self.listed, row, strict=True))) for row in rows] or [self]

    @property
    def limits(self) -> np.ndarray:
        """Of a list, the loosest."""
        return np.array([np.max(getattr(self, name) or np.inf) for name in COSTS], float)

    @property
    def is_measured(self) -> bool:
        """Whether it takes an export to see that it holds."""
        return bool(self.bytes or (self.latency and not is_table(self.device)))

    def __bool__(self) -> bool:
        """Whether it limits the network."""
        return bool(np.isfinite(self.limits).any())
