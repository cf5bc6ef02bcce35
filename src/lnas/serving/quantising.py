"""Two ways to take an ONNX file to 8 bits, both in standard operators."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from lnas.serving.onnx_file import INPUT, stripped

WEIGHTED = ("Conv", "Gemm", "MatMul")
BETWEEN = ("Add", "AveragePool", "Clip", "Concat", "MaxPool", "Relu")
FEWEST_WEIGHTS = 64
"""Of a tensor that is worth its scales and its two operators."""


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterable[np.ndarray]) -> None:
        self.feeds = ({INPUT: batch} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantised(content: bytes, batches: Iterable[np.ndarray]) -> bytes:
    """It computes in integers. Each activation gets its range on `batches`, and each channel of weights a scale."""
    model = onnx.load_from_string(content)
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"
    with tempfile.TemporaryDirectory() as folder, _quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            _Reader(batches),
            op_types_to_quantize=[*WEIGHTED, *BETWEEN],
            nodes_to_exclude=_at_the_ends(model.graph.node),
            per_channel=True,
            # Signed activations run several times slower on x86, and without VNNI full 8-bit weights overflow.
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        )
        return stripped(_without_zero_offsets(onnx.load(target)))


def compressed(content: bytes) -> bytes:
    """Only the stored weights have 8 bits. A runtime makes floats of them as it loads the file."""
    model = onnx.load_from_string(content)
    graph, restoring = model.graph, []
    axes = {node.input[1]: -(node.op_type == "MatMul") for node in graph.node if node.op_type in WEIGHTED}
    for tensor in [each for each in graph.initializer if each.name in axes and np.prod(each.dims) >= FEWEST_WEIGHTS]:
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        within = tuple(np.delete(range(weights.ndim), axes[name]).tolist())
        scales = np.abs(weights).max(within, keepdims=True).clip(1e-20) / np.float32(127)
        tensor.CopyFrom(numpy_helper.from_array(np.rint(weights / scales).astype(np.int8), f"{name}_levels"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}_scales"))
        # Not DequantizeLinear, which ONNX Runtime would compute anew in each call.
        restoring.append(helper.make_node("Cast", [f"{name}_levels"], [f"{name}_cast"], to=onnx.TensorProto.FLOAT))
        restoring.append(helper.make_node("Mul", [f"{name}_cast", f"{name}_scales"], [name]))
    nodes = [*restoring, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return stripped(model)


def computes_in_integers(content: bytes) -> bool:
    return any(node.op_type == "QuantizeLinear" for node in onnx.load_from_string(content).graph.node)


def _at_the_ends(nodes: Sequence[onnx.NodeProto]) -> list[str]:
    """All up to the first convolution, which with its few bands is faster in floats, and all after the last weights."""
    excluded, convolved, weighed = [], set[str](), set[str]()
    for node in nodes:
        follows = not convolved.isdisjoint(node.input)
        if follows or node.op_type in WEIGHTED:
            convolved.update(node.output)
        if not (follows or node.op_type in WEIGHTED[1:]):
            excluded.append(node.name)
    for node in reversed(nodes):
        if node.op_type in WEIGHTED or not weighed.isdisjoint(node.output):
            weighed.update(node.input)
        else:
            excluded.append(node.name)
    return excluded


def _without_zero_offsets(model: onnx.ModelProto) -> onnx.ModelProto:
    """A bias's zero point is always 0, which is also its default. Written out, it takes four bytes a channel."""
    graph = model.graph
    wide = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT32}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in wide:
            del node.input[2:]
    used = {name for node in graph.node for name in node.input}
    for unused in [tensor for tensor in graph.initializer if tensor.name not in used]:
        graph.initializer.remove(unused)
    return model


@contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser advises on the root logger to optimise the file first, which has been done."""
    root, before = logging.getLogger(), logging.root.manager.disable
    handlers = list(root.handlers)
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)
        root.handlers = handlers
