"""An ONNX file's latency, and small probes whose latencies say what each kind of work costs."""

import math
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lnas.nn.blocks import Convolution
from lnas.nn.cost import Work
from lnas.serving.onnx_file import INPUT, OPSET, OUTPUT, session, stripped

ROUNDS, ROUND_SECONDS, FEWEST_CALLS = 2, 0.012, 3
QUIET = 1.15
"""The machine counts as quiet within this factor of its best speed."""
PROBES: Sequence[tuple[int, int, Sequence[tuple[int, bool]]]] = (
    (8, 8, []),
    (32, 32, []),
    (8, 16, [(3, False)] * 12),
    (16, 32, [(3, False)] * 3),
    (8, 64, [(3, False)] * 3),
    (32, 16, [(1, False)] * 4),
    (8, 128, [(1, False)] * 4),
    (16, 64, [(3, True), (1, False)] * 2),
    (32, 32, [(3, True)] * 3),
    (4, 128, [(3, True), (1, False)] * 4),
)
"""Each has a side, a width, and after its stem some layers, as their kernel and whether they are depthwise."""


def latency_ms(content: bytes, sessions: int = 5, patience: float = 4.0) -> float:
    """The median for one image on one thread.

    Disturbances only ever add time. A round is repeated while the machine is slower than it has been, for `patience`
    seconds in all. Of the sessions, which differ by where their memory lies, the lower quartile counts.
    """
    yardstick, medians, end = _yardstick(), [], time.perf_counter() + patience
    for opened in [session(content, threads=1) for _ in range(sessions)]:
        rounds, was_quiet = [], yardstick.is_quiet()
        while True:
            rounds.append(_median(opened, ROUND_SECONDS))
            is_quiet = yardstick.is_quiet()
            if len(rounds) >= ROUNDS and ((was_quiet and is_quiet) or time.perf_counter() > end):
                break
            was_quiet = is_quiet
        medians.append(min(rounds))
    return 1e3 * sorted(medians)[len(medians) // 4]


def _median(opened: Any, seconds: float) -> float:
    """A call counts for no more than its thread's own time, which leaves out other processes' turns."""
    feed = {INPUT: np.random.default_rng(0).random((1, *opened.get_inputs()[0].shape[1:]), np.float32)}
    calls, end = list[float](), time.perf_counter() + seconds
    while len(calls) < FEWEST_CALLS or time.perf_counter() < end:
        own, started = time.thread_time(), time.perf_counter()
        opened.run(None, feed)
        wall = time.perf_counter() - started
        calls.append(min(wall, time.thread_time() - own or wall))
    return statistics.median(calls)


class _Yardstick:
    """A fixed graph. It shows what a thread's own time does not: a neighbour on the same core or the same memory."""

    def __init__(self) -> None:
        chain = [Convolution(3, 32), Convolution(32, 32)]
        self.session, self.fastest = session(_graph(chain, 16, np.random.default_rng(0)), threads=1), math.inf

    def is_quiet(self) -> bool:
        now = _median(self.session, ROUND_SECONDS / 4)
        self.fastest = min(self.fastest, now)
        return now <= QUIET * self.fastest


_yardstick = cache(_Yardstick)


def probes() -> Iterator[tuple[np.ndarray, bytes, np.ndarray]]:
    """The work, the file and an input of each. They are written as graphs, since an export takes seconds."""
    rng = np.random.default_rng(0)
    for side, width, layers in PROBES:
        chain = [Convolution(3, width)]
        chain += [Convolution(width, width, kernel, groups=width if apart else 1) for kernel, apart in layers]
        work = sum(layer.work((side, side))[0] for layer in chain)
        pooling = np.array(Work(elements=width * side**2, operators=1, calls=1))
        yield work + pooling, _graph(chain, side, rng), rng.random((2, 3, side, side), np.float32)


def _graph(chain: Sequence[Convolution], side: int, rng: np.random.Generator) -> bytes:
    nodes, weights, value = [], [], INPUT
    for at, (source, target, kernel, _, groups, *_) in enumerate(chain):
        for name, shape in ((f"w{at}", (target, source // groups, kernel, kernel)), (f"b{at}", (target,))):
            numbers = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
            weights.append(numpy_helper.from_array(numbers.astype(np.float32), name))
        inputs = [value, f"w{at}", f"b{at}"]
        nodes.append(helper.make_node("Conv", inputs, [f"c{at}"], group=groups, pads=[kernel // 2] * 4))
        nodes.append(helper.make_node("Relu", [f"c{at}"], [value := f"r{at}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [value], [OUTPUT]))
    shapes = {INPUT: ("batch", 3, side, side), OUTPUT: ("batch", chain[-1].target, 1, 1)}
    first, last = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, each) for name, each in shapes.items())
    graph = helper.make_graph(nodes, "probe", [first], [last], weights)
    return stripped(helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)]))
