"""Holds a budget in milliseconds or bytes. A search goes by a tariff, and the export of its choice is then measured.

Neither cost depends on what the weights are, so a network is exported and measured before it is trained.
"""

import math
import pkgutil
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.targets import is_table
from lnas.data.images import ImageData
from lnas.methods.problem import Problem
from lnas.serving import export
from lnas.spaces.base import Size
from lnas.spaces.budget import BYTES, LATENCY, MEASURED
from lnas.spaces.sizer import Sizer
from lnas.spaces.tariff import Tariff, Timing

MARGINS = (0.85, 0.99)
"""Latency drifts by about a tenth between measurements. A file's size changes by a few bytes with its weights."""
NEAR_THE_FLOOR = 0.5
"""Where the smallest network is expected to take this share of a limit, it is measured before anything is promised."""
QUICKLY, CAREFULLY, THOROUGHLY = (2, 0.3), (5, 4.0), (25, 4.0)
"""A measurement's sessions, and the seconds that it may wait for a quiet machine."""
WAITING_SHARE = 0.01
"""Of `budget.time`, which is the most that one measurement waits."""
FILLED, CAUTION, MOST_ROUNDS = 0.8, 0.02, 8


def calibrated(problem: Problem, given: Architecture | None) -> Problem:
    """With a tariff for its device. `given` is the architecture, if none is searched for."""
    if not problem.settings.budget.is_measured:
        return problem
    if not isinstance(problem.data, ImageData):
        raise InputError("budget.latency and budget.bytes are measured on an export, and graphs' models have none.")
    export.wants_onnx(True, "A budget in milliseconds or bytes")
    return replace(problem, tariff=problem.store.recalled("timings/tariff", Tariff, lambda: _tariff(problem, given)))


def settled(problem: Problem, architecture: Architecture, stage: str, may_change: bool) -> tuple[Architecture, Size]:
    """The network that is trained for this architecture, which is known to be within the budget."""
    if not problem.settings.budget.is_measured:
        return _sized(problem.sizer, architecture, may_change)

    def compute() -> Timing:
        is_mine = problem.cluster.is_rank_zero
        return problem.cluster.broadcast(_verified(problem, architecture, may_change) if is_mine else None)  # type: ignore[return-value]

    timing = problem.store.stage(f"timings/{stage}", Timing, compute, depends=str(architecture))
    return timing.architecture, timing.size


def latency_of(problem: Problem, content: bytes, care: tuple[int, float] = CAREFULLY) -> float:
    """Of an ONNX file, on this machine or by the user's function."""
    from lnas.serving import timing  # Its libraries are an extra.

    budget = problem.settings.budget
    if (device := budget.device) is None or is_table(device):
        sessions, patience = care
        return timing.latency_ms(content, sessions, min(patience, WAITING_SHARE * (budget.time or math.inf)))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, export.ONNX)).write_bytes(content)
        try:
            found = float((pkgutil.resolve_name(device) if isinstance(device, str) else device)(path))
        except Exception as error:  # The user's code may raise anything.
            raise InputError(
                f"budget.device must be a CSV file, or a function from an ONNX file's path to its milliseconds. "
                f"{type(error).__name__}: {error}"
            ) from error
    if not 0 < found < math.inf:
        raise InputError(f"budget.device gave {found} as a file's latency in milliseconds.")
    return found


def trial_export(problem: Problem, architecture: Architecture, size: Size) -> torch.export.ExportedProgram:
    assert isinstance(problem.data, ImageData)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network = problem.space.network(architecture, problem.task, size)
        # Untrained norms are all alike, and equal tensors would be stored only once.
        for tensor in network.state_dict().values():
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.add_(0.1 * torch.rand(tensor.shape))
    return export.trace(network, problem.data.preprocessing)


def _timed(problem: Problem, architecture: Architecture, size: Size) -> Timing:
    from lnas.serving import onnx_file

    started, example = time.perf_counter(), np.random.default_rng(0).random((2, *problem.task.shape), np.float32)
    content = _as_deployed(problem, onnx_file.converted(trial_export(problem, architecture, size)), example)
    latency, seconds = latency_of(problem, content), time.perf_counter() - started
    return Timing(architecture=architecture, **size._asdict(), latency_ms=latency, bytes=len(content), seconds=seconds)


def in_8_bits(
    problem: Problem, content: bytes, batches: Iterable[np.ndarray], is_accurate: Callable[[bytes], bool] | None = None
) -> bytes:
    """With integer arithmetic where that is faster, accurate and within the budget, and else with 8-bit weights alone.

    In a small or narrow network, the casts between layers cost more than integers save.
    """
    from lnas.serving import quantising

    integers, limits = quantising.quantised(content, batches), problem.settings.budget.limits
    if problem.settings.export.int8 == "full":
        return integers
    floats = quantising.compressed(content)
    latency = latency_of(problem, floats, QUICKLY)
    if len(floats) <= limits[BYTES] < len(integers) or latency < latency_of(problem, integers, QUICKLY):
        return floats
    has_choice = latency <= MARGINS[0] * limits[LATENCY]
    return floats if has_choice and is_accurate and not is_accurate(integers) else integers


def _as_deployed(problem: Problem, content: bytes, example: np.ndarray) -> bytes:
    return in_8_bits(problem, content, [example]) if problem.settings.export.int8 else content


def _tariff(problem: Problem, given: Architecture | None) -> Tariff:
    """Probes say what kinds of work cost beside one another, and a network of the space sets the scale."""
    from lnas.serving import timing

    works, measured = [], []
    for work, graph, example in timing.probes():
        content = _as_deployed(problem, graph, example)
        works.append(work)
        measured.append((latency_of(problem, content, QUICKLY), len(content)))
    tariff = Tariff.fitted(np.array(works), np.array(measured), MARGINS)
    if problem.latencies is not None:
        tariff = Tariff(rates=[[0.0] * len(works[0]), tariff.rates[1]], margins=(1.0, MARGINS[1]))
    sizer = replace(problem.sizer, tariff=tariff)
    try:
        typical = given or sizer.typical()
        network = typical, sizer.size_for(typical)
    except InputError:
        network = sizer.smallest(given)
    sizer = _corrected(sizer, _timed(problem, *network))

    tightest = np.min([point.limits for point in sizer.budget.points], 0)[MEASURED] / sizer.copies
    smallest = sizer.smallest(given)
    if not (is_near := sizer.price(*smallest)[MEASURED] >= NEAR_THE_FLOOR * tightest).any():
        return sizer.tariff
    floor = _corrected(sizer, sizer.tariff.timing_of(*smallest) or _timed(problem, *smallest)).tariff
    rates = np.where(is_near[:, None], floor.rates, sizer.tariff.rates).tolist()
    sizer = replace(sizer, tariff=Tariff(rates=rates, margins=floor.margins, timings=floor.timings))
    # A limit that only the smallest network meets, and only just, is met without a margin and not refused.
    is_close = sizer.price(*smallest)[MEASURED] > tightest * sizer.tariff.margins
    return sizer.tariff.updated(margins=tuple(np.where(is_close, 1.0, sizer.tariff.margins).tolist()))


def _verified(problem: Problem, architecture: Architecture, may_change: bool) -> Timing:
    """Each measurement corrects the tariff for the next. A network with much to spare gets one chance to grow."""
    sizer, fitting = problem.sizer, None
    limits = sizer.limits[MEASURED] if problem.latencies is None else np.array([np.inf, sizer.limits[MEASURED][1]])
    for attempt in range(MOST_ROUNDS):
        try:
            network = _sized(sizer, architecture, may_change)
        except InputError:
            break
        timing = sizer.tariff.timing_of(*network)
        if timing is None or (timing.measured > limits).any():  # The machine may have been busy then.
            timing = _timed(problem, *network)
        used = (timing.measured / limits).max()
        if used <= 1 and (fitting or used >= FILLED):
            return timing
        if fitting:
            return fitting
        fitting = timing if used <= 1 else None
        sizer = _corrected(sizer, timing, 1 + CAUTION * (attempt + 1))
    if fitting:
        return fitting
    network = problem.sizer.smallest(None if may_change else architecture)
    timing = problem.tariff.timing_of(*network) or _timed(problem, *network)
    if (timing.measured * sizer.tariff.margins > limits).any():
        raise InputError(
            f"The budget cannot be met: the smallest network takes {timing.latency_ms:.3g} ms and {timing.bytes:,} "
            "bytes. Raise it, and keep the search with reuse=."
        )
    return timing


def _sized(sizer: Sizer, architecture: Architecture, may_change: bool) -> tuple[Architecture, Size]:
    architecture = sizer.fitted(architecture) if may_change else architecture
    return architecture, sizer.size_for(architecture)


def _corrected(sizer: Sizer, timing: Timing, caution: float = 1.0) -> Sizer:
    return replace(sizer, tariff=sizer.tariff.corrected(sizer.work(timing.architecture, timing.size), timing, caution))
