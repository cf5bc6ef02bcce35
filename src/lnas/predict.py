"""Label a folder of images with a run's model: `python -m lnas.predict <run folder> <images>`. It prints a CSV."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from lnas.cli import job
from lnas.cli.build import section
from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.data.files import find_images, read_image
from lnas.data.pixels import in_threads
from lnas.nn.vote import vote
from lnas.spaces.base import Size
from lnas.training import checkpoints
from lnas.training.classifier import Classifier

BATCH = 128


def predict(run: Path, images: Path) -> Iterator[dict[str, Any]]:
    """A row for each image file. One that cannot be read has an `error` in place of a label."""
    folder = run if run.is_dir() else run.parent
    if not (folder / "model.json").exists():
        raise InputError(f"{run} holds no model. Give the folder of a finished run that retrained on images.")
    paths = [images] if images.is_file() else find_images(images)
    if not paths:
        raise InputError(f"{images} holds no images.")
    about = storage.read_json(folder / "model.json")
    model = load_model(folder, about)
    channels, height, width = about["shape"]

    def read(path: Any) -> Any:
        try:
            return read_image(path, channels, (height, width), about["centre_crop"])
        except InputError as error:
            return error

    for start in range(0, len(paths), BATCH):
        chunk: Any = paths[start : start + BATCH]
        decoded = in_threads(read, chunk)
        pixels = np.stack([np.zeros(about["shape"], np.uint8) if isinstance(x, InputError) else x for x in decoded])
        with torch.no_grad():
            chances, labels = model(torch.from_numpy(pixels).float().div(255)).softmax(1).max(1)
        for path, image, chance, label in zip(chunk, decoded, chances.tolist(), labels.tolist(), strict=True):
            if isinstance(image, InputError):
                yield {"file": str(path), "label": None, "confidence": None, "error": str(image)}
            else:
                yield {"file": str(path), "label": about["classes"][label], "confidence": round(chance, 4)}


def load_model(folder: Path, about: dict[str, Any]) -> nn.Module:
    """From the checkpoints, since PyTorch's reader of `model.pt2` would unpickle whatever the file holds."""
    # A part of a study has its settings in the study's folder.
    home = next((path for path in (folder, *folder.absolute().parents[:2]) if (path / job.CONFIG).exists()), folder)
    space, channels = section(job.load(home), "space"), about["shape"][0]
    task = Task(tuple(about["shape"]), tuple(about["classes"]), (0.0,) * channels, (1.0,) * channels)
    members = []
    for member in about["members"]:
        size = Size(member["channels"], member["cells"])
        members.append(Classifier(space.network(Architecture.parse(member["architecture"]), task, size), task))
        members[-1].load_weights(checkpoints.load(folder / "checkpoints" / f"{member['stage']}.ckpt"))
    return vote(members).eval()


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
    sys.stdout.write(storage.csv_text(rows))
    if errors:
        parser.exit(1, "".join(f"Error: {error}\n" for error in errors))


if __name__ == "__main__":
    main()
