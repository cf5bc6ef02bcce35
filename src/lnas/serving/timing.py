"""An ONNX file's latency, and small probes whose latencies say what each kind of work costs."""

import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lnas.nn.blocks import Convolution
from lnas.nn.cost import Work
from lnas.serving.onnx_file import INPUT, OPSET, OUTPUT, session, stripped

SESSIONS, ROUNDS, ROUND_SECONDS, FEWEST_CALLS = 5, 3, 0.012, 3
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


def latency_ms(content: bytes, sessions: int = SESSIONS) -> float:
    """The median for one image on one thread.

    Disturbances only ever add time. So a call counts for no more than its thread's own time, and of each session's
    rounds the quietest counts. A whole session can be slow for where its memory lies, so the sessions are open
    together, and their lower quartile counts.
    """
    medians = []
    for opened in [session(content, threads=1) for _ in range(sessions)]:
        feed = {INPUT: np.random.default_rng(0).random((1, *opened.get_inputs()[0].shape[1:]), np.float32)}
        rounds = []
        for _ in range(ROUNDS):
            calls, end = list[float](), time.perf_counter() + ROUND_SECONDS
            while len(calls) < FEWEST_CALLS or time.perf_counter() < end:
                own, started = time.thread_time(), time.perf_counter()
                opened.run(None, feed)
                wall = time.perf_counter() - started
                calls.append(min(wall, time.thread_time() - own or wall))
            rounds.append(statistics.median(calls))
        medians.append(min(rounds))
    return 1e3 * sorted(medians)[len(medians) // 4]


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
