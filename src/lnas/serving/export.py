"""Model files that outlive lnas, and load with PyTorch or ONNX Runtime alone."""

import copy
import io
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.data.base import Split
from lnas.data.batches import Batches
from lnas.data.preprocessing import Entrance, Preprocessing
from lnas.data.views import Sample
from lnas.nn.network import Network
from lnas.nn.vote import Vote
from lnas.training.checkpoints import fingerprint

PT2, ONNX = "model.pt2", "model.onnx"
FLOAT_ONNX = "model.float.onnx"
"""Where `model.onnx`, which is always the file to deploy, is quantised."""
CHECKED_IMAGES = 64
"""Each export is compared with the tested model on this many real images."""
Runner = Callable[[Tensor], Tensor]


class Reference(NamedTuple):
    """Real images as the network takes them, and what the tested model made of them."""

    inputs: Tensor
    logits: Tensor
    tolerance: float
    """As a share of the image's largest logit, or of 1."""


def reference_of(tested: nn.Module, split: Split, batch_size: int, device: torch.device) -> Reference:
    tested.to(device).eval()
    batches = Batches(Sample(split, CHECKED_IMAGES), batch_size, train=False, device=device)
    with torch.no_grad():
        inputs, logits = zip(*((images.cpu(), tested(images).cpu()) for images, _ in batches), strict=True)
    tested.cpu()
    return Reference(torch.cat(inputs), torch.cat(logits), tolerance_on(device))


def tolerance_on(device: torch.device) -> float:
    """A GPU's convolutions round their inputs to ten bits."""
    return 1e-3 if device.type == "cpu" else 2e-2


def wants_onnx(setting: bool | str, asker: str = "export.onnx=true") -> bool:
    installed = all(find_spec(name) for name in ("onnx", "onnxscript", "onnxruntime"))
    if setting is True and not installed:
        raise InputError(f"{asker} needs lnas installed with its `onnx` extra.")
    return installed and bool(setting)


def write_model(
    folder: Path,
    model: nn.Module,
    preprocessing: Preprocessing,
    members: list[dict[str, Any]],
    names: Sequence[str],
    reference: Callable[[], Reference],
) -> list[str]:
    """Write `model.json`, and each of the files `names` that is seen to compute what the tested model does.

    Returns a warning for each failure. A file that was checked earlier stays for as long as the weights do.
    """
    about: dict[str, Any] = preprocessing.to_json() | {"members": members}
    about["weights"] = fingerprint(model)
    before: dict[str, Any] = {}
    with suppress(FileNotFoundError, InputError):
        before = storage.read_json(folder / "model.json")
    if before.get("weights", about["weights"]) != about["weights"]:
        for name in (PT2, ONNX, FLOAT_ONNX):
            (folder / name).unlink(missing_ok=True)
    about["exports"] = {name: check for name, check in before.get("exports", {}).items() if (folder / name).exists()}
    failures, expected, program = [], cache(reference), cache(lambda: trace(model, preprocessing))
    for name in names:
        if name not in about["exports"]:
            try:
                about["exports"][name] = write_file(folder / name, model, preprocessing, expected(), program())
            except Exception as error:  # Exporters raise what they like, and none of it may cost the result.
                failures.append(f"{name} was not written: {reason(error)}")
    if about != before:
        storage.write_json(folder / "model.json", about)
    try:
        _compare(model.cpu().eval(), expected(), None, isinstance(model, Vote))
    except Exception as error:
        failures.append(f"lnas.predict may not give the reported score: {reason(error)}")
    return failures


def note_quantised(folder: Path, setting: bool | str, in_integers: bool) -> None:
    about = storage.read_json(folder / "model.json")
    about["exports"][ONNX] = {"int8": setting, "integer_arithmetic": in_integers, "versions": _versions(".onnx")}
    storage.write_json(folder / "model.json", about)


def drop_other_precision(folder: Path, int8: bool | str) -> None:
    """For a run that is exported again: `model.onnx` goes unless `model.json` says that it is of the wanted kind."""
    with suppress(FileNotFoundError, InputError):
        if storage.read_json(folder / "model.json").get("exports", {}).get(ONNX, {}).get("int8", False) != int8:
            (folder / ONNX).unlink()


def write_file(
    path: Path,
    model: nn.Module,
    preprocessing: Preprocessing,
    reference: Reference,
    program: torch.export.ExportedProgram,
) -> dict[str, Any]:
    """In the format of its suffix, and only if it computes what the reference has. Returns that comparison,
    and the versions that wrote the file."""
    with warnings.catch_warnings(action="ignore"):
        content, runner = FORMATS[path.suffix.lower()](program)
    comparison = _compare(runner, reference, preprocessing.entrance(), isinstance(model, Vote))
    storage.write(path, content)
    return comparison | {"versions": _versions(path.suffix.lower())}


def _versions(suffix: str) -> dict[str, str]:
    return {name: version(name) for name in _WRITERS[suffix]}


def trace(model: nn.Module, preprocessing: Preprocessing) -> torch.export.ExportedProgram:
    entrance = preprocessing.entrance()
    model = copy.deepcopy(nn.Sequential(entrance, model) if entrance else model).cpu().eval().requires_grad_(False)
    for network in model.modules():
        if isinstance(network, Network):
            network.auxiliary = network.tap = None
    # The file keeps its example, which therefore is none of the user's images.
    batch = torch.export.Dim("batch", min=1)
    with warnings.catch_warnings(action="ignore"):
        program = torch.export.export(model, (torch.zeros(2, *preprocessing.shape),), dynamic_shapes=({0: batch},))
    for node in list(program.graph.nodes):
        node.meta.pop("stack_trace", None)  # It would ship this machine's paths with the model.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:  # Each cast asserts that it is on the CPU.
            program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


def _as_pt2(program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    torch.export.save(program, buffer := io.BytesIO())
    return buffer.getvalue(), torch.export.load(io.BytesIO(buffer.getvalue())).module()


def _as_onnx(program: torch.export.ExportedProgram) -> tuple[bytes, Runner]:
    from lnas.serving import onnx_file  # Its libraries are an extra.

    content = onnx_file.converted(program)
    return content, onnx_file.runner(content)


FORMATS = {".pt2": _as_pt2, ".onnx": _as_onnx}
_WRITERS = {".pt2": ("lnas", "torch"), ".onnx": ("lnas", "torch", "onnx", "onnxscript", "onnxruntime")}


def _compare(runner: Runner, reference: Reference, entrance: Entrance | None, votes: bool) -> dict[str, Any]:
    """On one image alone, and on the others in small batches."""
    images = entrance.undo(reference.inputs) if entrance else reference.inputs
    with torch.no_grad():
        logits = torch.cat([runner(batch) for batch in (images[:1], *images[1:].split(8)) if len(batch)])
    scale = reference.logits.abs().amax(1).clamp(min=1)
    differences = ((logits - reference.logits).abs().amax(1) / scale).nan_to_num(torch.inf).sort().values
    # Where a member is all but undecided, rounding moves its whole vote.
    largest = float(differences[-1 - (len(images) // 32 if votes else 0)])
    if largest > reference.tolerance:
        raise ValueError(f"on {len(images)} images, its logits differ from the tested model's by up to {largest:.1%}")
    return {"images": len(images), "difference": float(f"{largest:.2g}")}


def reason(error: BaseException) -> str:
    """The first line of the root cause: an exporter's own message runs to pages."""
    while error.__cause__:
        error = error.__cause__
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300].rstrip(".") + "."
