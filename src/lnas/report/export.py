"""The files that outlive lnas: the architecture, and a model that loads with PyTorch or ONNX Runtime alone."""

import copy
import io
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.nn.network import Network


def write_architecture(folder: Path, result: dict[str, Any]) -> None:
    if "architecture" in result:
        storage.write(folder / "architecture.json", Architecture.parse(result["architecture"]).to_json())


def wants_onnx(setting: bool | str) -> bool:
    installed = all(find_spec(name) for name in ("onnx", "onnxscript"))
    if setting is True and not installed:
        raise InputError("export.onnx=true needs lnas installed with its `onnx` extra.")
    return installed and bool(setting)


def write_description(folder: Path, task: Task, centre_crop: float | None, members: list[dict[str, Any]]) -> None:
    about = {"classes": task.classes, "shape": task.shape, "centre_crop": centre_crop, "members": members}
    storage.write_json(folder / "model.json", about)


def write_model(folder: Path, model: nn.Module, task: Task, pt2: bool, onnx: bool) -> None:
    if not (pt2 or onnx):
        return
    model = copy.deepcopy(model).cpu().eval().requires_grad_(False)
    for network in model.modules():
        if isinstance(network, Network):
            network.auxiliary = network.tap = None
    with warnings.catch_warnings(action="ignore"):
        batch = torch.export.Dim("batch", min=1)
        program = torch.export.export(model, (torch.zeros(2, *task.shape),), dynamic_shapes=({0: batch},))
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It would ship this machine's paths with the model.
        if pt2:
            torch.export.save(program, buffer := io.BytesIO())
            storage.write(folder / "model.pt2", buffer.getbuffer())
        if onnx:
            logging.getLogger("torch.onnx").setLevel(logging.ERROR)
            # ONNX Runtime folds constants itself, and the exporter's own optimiser takes most of the time.
            names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
            converted = torch.onnx.export(program, (), dynamo=True, optimize=False, verbose=False, **names)
            assert converted is not None
            storage.write(folder / "model.onnx", converted.model_proto.SerializeToString())
