"""Label a folder of images with a run's model: `lnas predict <run folder> <images>`. It prints a CSV."""

import argparse
import io
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.data import unseen
from lnas.data.files import printable
from lnas.runs import build


def predict(run: Path, images: Path) -> Iterator[dict[str, Any]]:
    """A row for each image file. One that cannot be read has an `error` and no answer."""
    served = build.served(run if run.is_dir() else run.parent, {})
    paths, objective = unseen.image_files(images), served.objective
    names = iter(map(str, paths))
    blank = np.zeros(served.preprocessing.shape, np.float32)
    for batch in unseen.read_files(paths, served.preprocessing):
        pixels = np.stack([blank if isinstance(image, InputError) else image for image in batch])
        predictions = objective.predictions(served.outputs(torch.from_numpy(pixels))).tolist()
        for image, own in zip(batch, predictions, strict=True):
            answer = objective.columns(own)
            if isinstance(image, InputError):
                answer = dict.fromkeys(answer) | {"error": str(image)}
            yield {"file": next(names)} | answer


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="lnas predict", description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("images", type=Path, help="an image, or a folder with images at any depth")
    arguments = parser.parse_args(argv)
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
