"""Label a folder of images with a run's model: `python -m lnas.predict <run folder> <images>`. It prints a CSV."""

import argparse
import io
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import torch
from torch import nn

from lnas.cli import job
from lnas.cli.build import section
from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.data.adapter import Adapted
from lnas.data.files import find_images, kinds_in, printable
from lnas.data.pixels import in_threads
from lnas.data.preprocessing import Preprocessing
from lnas.data.transforms import as_floats
from lnas.nn.vote import vote
from lnas.spaces.base import Size
from lnas.training import checkpoints
from lnas.training.classifier import Classifier

BATCH, BATCH_PIXELS = 128, 2**19
"""A batch has at most this many images, and this many pixels unless one image has more."""


def predict(run: Path, images: Path) -> Iterator[dict[str, Any]]:
    """A row for each image file. One that cannot be read has an `error` in place of a label."""
    folder = run if run.is_dir() else run.parent
    if not (folder / "model.json").exists():
        raise InputError(f"{run} holds no model. Give the folder of a finished run that retrained on images.")
    paths = [images] if images.is_file() else find_images(images, kinds_in(images))
    if not paths:
        raise InputError(f"{images} holds no images.")
    about = storage.read_json(folder / "model.json")
    preprocessing, model = load_preprocessing(folder, about), load_model(folder, about)

    def read(path: Path) -> np.ndarray | InputError:
        try:
            return as_floats(preprocessing.read(path, strict=True))
        except InputError as error:
            return error

    blank = np.zeros(preprocessing.shape, np.float32)
    step = min(BATCH, max(1, BATCH_PIXELS // math.prod(preprocessing.shape[1:])))
    for start in range(0, len(paths), step):
        chunk = paths[start : start + step]
        # A user's transforms draw from the global generators, which threads would share.
        decoded = list(map(read, chunk)) if preprocessing.transform else in_threads(read, chunk)
        pixels = np.stack([blank if isinstance(image, InputError) else image for image in decoded])
        with torch.no_grad():
            chances, labels = model(torch.from_numpy(pixels)).softmax(1).max(1)
        for path, image, chance, label in zip(chunk, decoded, chances.tolist(), labels.tolist(), strict=True):
            if isinstance(image, InputError):
                yield {"file": str(path), "label": None, "confidence": None, "error": str(image)}
            else:
                yield {"file": str(path), "label": preprocessing.classes[label], "confidence": round(chance, 4)}


def load_preprocessing(folder: Path, about: dict[str, Any]) -> Preprocessing:
    """A transform that `model.json` cannot hold is taken from the run's data module."""
    try:
        preprocessing = Preprocessing.from_json(about)
    except pydantic.ValidationError as error:
        raise InputError(f"{folder / 'model.json'} is damaged: {error}") from error
    stored = preprocessing.transform
    if stored is None or stored.kept == "here":
        return preprocessing
    advice = "Give model.pt2 the tensors of your own dataset instead."
    if stored.kept == "nowhere":
        raise InputError(f"How this run's data module makes a tensor from a file could not be traced. {advice}")
    try:
        found = Adapted(section(_config(folder), "data")).transform
    except Exception as error:  # The user's code, which may miss its package or its files.
        raise InputError(
            f"This model's transforms are in its data module, which cannot be set up ({error}). Run from the "
            "folder that the training ran in, with its data in place."
        ) from error
    same = found and len(found.probe) == len(stored.probe) and np.allclose(found.probe, stored.probe, atol=0.02)
    if not same:
        raise InputError("The data module's transforms have changed since training. Restore them.")
    return replace(preprocessing, transform=found)  # type: ignore[type-var]


def load_model(folder: Path, about: dict[str, Any]) -> nn.Module:
    """From the checkpoints, since PyTorch's reader of `model.pt2` would unpickle whatever the file holds."""
    space, channels = section(_config(folder), "space"), about["shape"][0]
    task = Task(tuple(about["shape"]), tuple(about["classes"]), (0.0,) * channels, (1.0,) * channels)
    members = []
    for member in about["members"]:
        size = Size(member["channels"], member["cells"])
        members.append(Classifier(space.network(Architecture.parse(member["architecture"]), task, size), task))
        members[-1].load_weights(checkpoints.load(folder / "checkpoints" / f"{member['stage']}.ckpt"))
    return vote(members).eval()


def _config(folder: Path) -> job.Config:
    """A part of a study has its settings in the study's folder."""
    places = (folder, *folder.absolute().parents[:2])
    return job.load(next((path for path in places if (path / job.CONFIG).exists()), folder))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lnas.predict", description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("images", type=Path, help="an image, or a folder with images at any depth")
    arguments = parser.parse_args()
    try:
        rows = list(predict(arguments.run, arguments.images))
    except InputError as error:
        parser.exit(2, f"Error: {error}\n")
    errors = [row.pop("error") for row in rows if "error" in row]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would write a file in a code page that lacks most letters.
    sys.stdout.write(printable(storage.csv_text(rows)))
    if errors:
        parser.exit(1, "".join(f"Error: {error}\n" for error in errors))


if __name__ == "__main__":
    main()
