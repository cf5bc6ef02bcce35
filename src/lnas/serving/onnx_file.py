"""An ONNX file that holds its weights and little else, in standard operators that any runtime has."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor

INPUT, OUTPUT = "images", "logits"
OPSET = 18
"""From 19 on, ONNX Runtime's average pool is several times slower."""


def converted(program: torch.export.ExportedProgram) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    # The exporter's own optimiser takes several times as long as ONNX Runtime's.
    names: dict[str, Any] = {"input_names": [INPUT], "output_names": [OUTPUT], "opset_version": OPSET}
    exported = torch.onnx.export(program, (), dynamo=True, optimize=False, verbose=False, **names)
    assert exported is not None
    # The first pass only resolves the casts behind each missing bias, which the second can then fold.
    return stripped(_optimised(_optimised(exported.model_proto)))


def runner(content: bytes) -> Callable[[Tensor], Tensor]:
    opened = session(content, torch.get_num_threads())
    return lambda images: torch.from_numpy(opened.run(None, {INPUT: images.cpu().numpy()})[0])


def session(content: bytes, threads: int, options: Any = None) -> onnxruntime.InferenceSession:
    options = options or onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _optimised(model: onnx.ModelProto) -> onnx.ModelProto:
    """With constants folded and norms merged into convolutions. A higher level would tie the file to this CPU."""
    with tempfile.TemporaryDirectory() as folder:
        options, path = onnxruntime.SessionOptions(), Path(folder, "model.onnx")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        session(model.SerializeToString(), 1, options)
        return onnx.load(path)


def stripped(model: onnx.ModelProto) -> bytes:
    """Without the exporter's notes and long names, which in a network of cells outweigh the weights."""
    graph, names = model.graph, {INPUT: INPUT, OUTPUT: OUTPUT, "": ""}

    def short(name: str) -> str:
        return names.setdefault(name, f"{len(names):x}")

    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    graph.ClearField("value_info")
    for node in graph.node:
        node.ClearField("name")
    # A branch's own graph may name any outer value.
    if not any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        for node in graph.node:
            node.input[:], node.output[:] = list(map(short, node.input)), list(map(short, node.output))
        for tensor in graph.initializer:
            tensor.name = short(tensor.name)
    domains = {node.domain for node in graph.node}
    for unused in [opset for opset in model.opset_import if opset.domain not in domains]:
        model.opset_import.remove(unused)
    return bytes(model.SerializeToString())
