"""Gives every weight, plane, gradient and stage of a trace its place in one buffer."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from lnas.engine.lanes import LANES
from lnas.engine.memory import available
from lnas.engine.tape import AVERAGE, DENSE, DEPTHWISE, MAXIMUM, PLANE, STEP, TILE, Tape
from lnas.engine.trace import TapeStep, Trace, Window

SPAN_FLOATS = 1 << 15
"""A 1×1 convolution stages about this much at a time, so that it stays in the second-level cache."""
RETAINED_FLOATS = 1 << 28
"""Past a gibibyte, or a quarter of the free memory, results are recomputed for each coalition, not kept."""
LINE = 16


def pitch(pixels: int) -> int:
    """A plane's size. The extra cache line keeps planes whose size is a power of two from sharing cache sets."""
    return -(-pixels // TILE) * TILE * LANES + LINE


class Geometry(NamedTuple):
    inner: np.ndarray
    origin: np.ndarray
    taps: np.ndarray
    area: int


@cache
def geometry(window: Window) -> Geometry:
    sides, output, kernel, stride, dilation, padding = map(np.array, window)
    before = padding.clip(0)
    extent = np.maximum(before + sides, before - padding + (output - 1) * stride + (kernel - 1) * dilation + 1)

    def grid(first: np.ndarray, count: np.ndarray, step: np.ndarray) -> np.ndarray:
        rows, columns = (first[axis] + step[axis] * np.arange(count[axis]) for axis in (0, 1))
        return (rows[:, None] * extent[1] + columns).ravel() * LANES

    def tiled(positions: np.ndarray) -> np.ndarray:
        return np.pad(positions, (0, -len(positions) % TILE), mode="edge")

    inner, origin = grid(before, sides, np.ones(2, int)), grid(before - padding, output, stride)
    return Geometry(tiled(inner), tiled(origin), grid(0 * before, kernel, dilation), pitch(int(extent.prod())))


class Arena:
    """Hands out ranges, and hands a released one out again to the next request of its size."""

    def __init__(self) -> None:
        self.size = 0
        self.free: dict[int, list[int]] = defaultdict(list)
        self.named: dict[Hashable, int] = {}

    def take(self, size: int) -> int:
        if self.free[size]:
            return self.free[size].pop()
        self.size += size
        return self.size - size

    def share(self, name: Hashable, size: int) -> int:
        """One range for all who ask by that name."""
        if name not in self.named:
            self.named[name] = self.size
            self.size += size
        return self.named[name]


class BufferLayout:
    """`gradients` keeps every plane for the backward pass. `owners`, the player behind each gate, keeps the planes
    that a change of coalition can leave as they are. Otherwise a plane's memory is reused after its last reader."""

    def __init__(
        self,
        trace: Trace,
        image: tuple[int, int],
        outputs: Sequence[int],
        gates: int,
        blocks: int,
        workers: int,
        gradients: bool,
        owners: np.ndarray | None,
    ) -> None:
        self.trace, self.outputs, self.blocks, self.workers = trace, list(outputs), blocks, workers
        self.gates, self.gradients = gates, gradients
        self.steps, self.planes = np.zeros(len(trace.steps), STEP), np.zeros(trace.planes, PLANE)
        self.shared, self.worker, self.block, self.positions = Arena(), Arena(), Arena(), Arena()
        self.constants: list[tuple[int, np.ndarray]] = []
        self.tables: dict[int, np.ndarray] = {}
        self.borders: dict[int, int] = {}
        self.spare = self.addresses = 0
        self._link(image[0])
        self._place_weights(gradients)
        if owners is not None:
            self._retain(owners)
        for index in range(len(trace.steps)):
            self._place_stages(index, gradients)
        self._place_planes(image, gradients)
        self.worker.share("spare", self.spare)
        self.worker.share("weight gradients", _lines(self.weight_count) * gradients)

    def _link(self, colours: int) -> None:
        records, planes = self.steps, self.planes
        for name in ("kind", "output", "channels", "function", "times_input"):
            records[name] = [getattr(step, name) for step in self.trace.steps]
        records["strided"] = [step.kind == DENSE and step.window.stride != (1, 1) for step in self.trace.steps]
        records["count"] = [len(step.operands) for step in self.trace.steps]
        records["first"] = records["count"].cumsum() - records["count"]
        planes["step"] = np.concatenate([[-1] * colours, np.repeat(np.arange(len(records)), records["channels"])])
        planes["gamma"] = planes["scale"] = planes["var"] = 1
        for norm in self.trace.norms:
            planes["normed"][norm.planes], planes["eps"][norm.planes] = True, norm.eps
            planes["frozen"][norm.planes] = norm.is_frozen
        records["normed"][planes["step"][planes["normed"] > 0]] = True
        self.readers: list[list[int]] = [[] for _ in records]
        self.sources = [set(planes["step"][step.operands["plane"]].tolist()) - {-1} for step in self.trace.steps]
        for index, sources in enumerate(self.sources):
            for source in sources:
                self.readers[source].append(index)
        for index, (step, after) in enumerate(zip(self.trace.steps, self.trace.steps[1:], strict=False)):
            if step.kind == DEPTHWISE and after.kind == DENSE and self.readers[index] == [index + 1]:
                operands = after.operands
                whole = np.array_equal(operands["plane"], step.output + np.arange(step.channels))
                raw = np.isinf(operands["low"]).all() and np.isinf(operands["high"]).all()
                if whole and raw and _is_pointwise(after.window) and not records["normed"][index]:
                    records["fused"][index] = records["direct"][index + 1] = index not in self.outputs

    def _place_weights(self, gradients: bool) -> None:
        """The weights come first and in order, so that they are loaded with one copy."""
        learnt = [(index, step) for index, step in enumerate(self.trace.steps) if step.kind in (DENSE, DEPTHWISE)]
        self.weights = [step.weight for _, step in learnt if not step.first_row]
        for index, step in learnt:
            self.steps["weight"][index] = self.shared.take(prod(_weight_shape(step)))
        self.weight_count, self.steps["transposed"] = self.shared.size, -1
        for index, step in learnt:
            if gradients and step.kind == DENSE and self.sources[index]:
                self.steps["transposed"][index] = self.shared.take(prod(_weight_shape(step)))
        for index, step in enumerate(self.trace.steps):
            if step.kind == AVERAGE and step.weight is not None:
                self.steps["weight"][index] = at = self.shared.take(step.weight.numel() + 1)
                self.constants.append((at, step.weight.numpy().ravel()))

    def transposition(self) -> np.ndarray:
        """For each transposed weight, which follow the others, the place that it is copied from."""
        order = [np.zeros(0, np.int64)]
        for step, record in zip(self.trace.steps, self.steps, strict=True):
            if record["transposed"] >= 0:
                places = np.arange(prod(shape := _weight_shape(step))).reshape(shape) + record["weight"]
                order.append((places.reshape(shape[0], -1) if record["strided"] else places).swapaxes(0, 1).ravel())
        return np.concatenate(order)

    def _retain(self, owners: np.ndarray) -> None:
        """Keep a step's result if one of its readers depends on a player that it does not depend on."""
        players: list[int] = []
        for step, sources in zip(self.trace.steps, self.sources, strict=True):
            mask = sum({1 << int(owners[gate - 1]) for gate in set(step.operands["gate"].tolist()) if gate})
            for source in sources:
                mask |= players[source]
            players.append(mask)
        keep = np.array([any(players[r] != players[i] for r in readers) for i, readers in enumerate(self.readers)])
        sizes = np.array([step.channels * pitch(prod(step.window.output)) for step in self.trace.steps])
        floats = min(RETAINED_FLOATS, available() // 4 // np.float32().itemsize)
        self.steps["retained"] = keep & (self.blocks * (sizes * keep).cumsum() <= floats)

    def _place_stages(self, index: int, gradients: bool) -> None:
        step, record = self.trace.steps[index], self.steps[index]
        window, dense = step.window, step.kind == DENSE
        record["pixels_in"], record["pixels"] = prod(window.sides), prod(window.output)
        record["pitch"], record["span"] = pitch(prod(window.output)), max(prod(window.sides), prod(window.output))
        if step.module is not None:
            return
        if dense and _is_pointwise(window):
            span = max(8, SPAN_FLOATS // LANES // max(len(step.operands), step.channels) // TILE) * TILE
            record["span"] = span = min(span, prod(window.sides))
            window = Window((1, span), (1, span))
        shape = geometry(window)
        for name in ("inner", "origin", "taps"):
            record[name] = at = self.positions.share((name, window), len(getattr(shape, name)))
            self.tables[at] = getattr(shape, name)
        # Steps of one shape share a stage. They write only its inner pixels, so its padding is filled just once.
        inputs, outputs = (len(step.operands), step.channels) if dense else (1, 1)
        record["tap_count"], record["area"] = len(shape.taps), shape.area
        record["stage"] = at = self.worker.share(("in", window, inputs, step.kind == MAXIMUM), inputs * shape.area)
        if step.kind == MAXIMUM:
            self.borders[at] = shape.area
        if gradients:
            record["margin"] = margin = int(shape.taps.max())
            record["grad_area"] = area = pitch((shape.area + margin) // LANES)
            record["grad_stage"] = self.worker.share(("out", window, outputs), outputs * area)
        terms = len(step.operands) // step.channels + 1
        self.spare = max(self.spare, pitch(terms), (inputs + 1) * shape.area * gradients)
        if gradients and record["strided"]:
            self.spare = max(self.spare, 2 * shape.area + inputs * len(shape.taps) * int(record["pitch"]))
        self.addresses = max(self.addresses, terms, (max(inputs, outputs) + 1) * len(shape.taps))

    def _place_planes(self, image: tuple[int, int], gradients: bool) -> None:
        """Until `allocate`, a plane's address is relative to its block's area, or else to its worker's."""
        planes, records, (colours, pixels) = self.planes, self.steps, image
        planes["value"][:colours] = self.block.take(colours * pitch(pixels)) + pitch(pixels) * np.arange(colours)
        planes["value_block"][:colours] = 1
        # Where every block takes a step before any takes the next, each needs its own copy.
        is_stepwise = self.trace.batch_statistics or any(step.module is not None for step in self.trace.steps)
        passing = self.block if is_stepwise else self.worker
        expiring: dict[int, list[tuple[Arena, int, int]]] = defaultdict(list)
        for index, step in enumerate(self.trace.steps):
            record, own = records[index], slice(step.output, step.output + step.channels)
            size, last = step.channels * int(record["pitch"]), max(self.readers[index], default=index)
            for name in ("value", "grad") if gradients else ("value",):
                if record["fused"]:
                    arena, at = self.worker, self.worker.share((name, size), size)
                elif index in self.outputs or record["retained"] or (gradients and name == "value"):
                    arena, at = self.block, self.block.share((name, index), size)
                else:
                    arena, at = passing, passing.take(size)
                    # A fused reader runs as part of the step after it, whose output must not overwrite its input.
                    expiring[last + int(records["fused"][last])].append((arena, at, size))
                planes[name][own] = at + record["pitch"] * np.arange(step.channels)
                planes[f"{name}_{'block' if arena is self.block else 'worker'}"][own] = 1
            for arena, at, size in expiring.pop(index, []):
                arena.free[size].append(at)

    def allocate(self) -> Tape:
        """Call it once."""
        gates_at, gates_block = _lines(self.shared.size), self.blocks * LANES
        scratch = _lines(gates_at + self.gates * gates_block)
        first_block = scratch + self.workers * self.worker.size
        for name in ("value", "grad"):
            per_block, per_worker = self.planes[f"{name}_block"], self.planes[f"{name}_worker"]
            self.planes[name] += per_block * first_block + per_worker * scratch
            per_block *= self.block.size
            per_worker *= self.worker.size
        # NumPy asks for huge pages, which matters to a buffer this large, but does not align to a cache line.
        memory = np.zeros(first_block + self.blocks * self.block.size + LINE, np.float32)
        memory = memory[-memory.ctypes.data // 4 % LINE :]
        for at, values in self.constants:
            memory[at : at + len(values)] = values
        for at, size in self.borders.items():
            memory[scratch:first_block].reshape(self.workers, -1)[:, at : at + size] = -torch.inf
        addresses, addresses_size = _lines(self.positions.size), _lines(self.addresses)
        table = np.zeros(addresses + self.workers * addresses_size, np.int64)
        for at, values in self.tables.items():
            table[at : at + len(values)] = values
        return Tape(
            memory=memory,
            steps=self.steps,
            operands=np.concatenate(
                [step.operands for step in self.trace.steps], dtype=self.trace.steps[0].operands.dtype
            ),
            planes=self.planes,
            table=table,
            open=np.ones(self.gates, bool),
            sums=np.zeros((self.workers, len(self.planes), 2)),
            gate_grads=np.zeros(0, np.float32),
            gates=gates_at,
            gates_block=gates_block,
            scratch=scratch,
            worker_size=self.worker.size,
            spare=self.worker.named["spare"],
            weight_grads=self.worker.named["weight gradients"],
            addresses=addresses,
            addresses_size=addresses_size,
        )


def _weight_shape(step: TapeStep) -> tuple[int, ...]:
    """Of a convolution's own rows. The groups of one weight follow one another."""
    assert step.weight is not None
    return step.channels, *step.weight.shape[1:]


def _is_pointwise(window: Window) -> bool:
    return window == Window(window.sides, window.sides)


def _lines(size: int) -> int:
    return -(-size // LINE) * LINE
