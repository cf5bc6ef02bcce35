"""ImageNet16-120: the first 120 classes of ImageNet at 16×16 (Chrabaszcz et al. 2017), as in NAS-Bench-201."""

from dataclasses import KW_ONLY
from pathlib import Path

import numpy as np

from lnas.core.errors import InputError
from lnas.data.base import Location, configurable, existing
from lnas.data.images import BuiltInImages
from lnas.data.pickles import read_pickle
from lnas.data.splits import ImageSplit, Parts
from lnas.data.stratify import listing

CLASSES = 120
_TRAIN = [f"train_data_batch_{number}" for number in range(1, 11)]
_TEST = ["val_data"]


@configurable
class ImageNet16(BuiltInImages):
    copies = "in train"

    path: Location = None
    _: KW_ONLY
    flip: bool = True

    def load(self) -> Parts:
        folder = existing(self.path, "the folder that holds train_data_batch_1 to _10 and val_data")
        if (folder / "ImageNet16").is_dir():
            folder /= "ImageNet16"
        if missing := [name for name in _TRAIN + _TEST if not (folder / name).is_file()]:
            raise InputError(f"{folder} lacks ImageNet16's {listing(missing, 11)}.")
        (images, labels), (test_images, test_labels) = _read(folder, _TRAIN), _read(folder, _TEST)
        values = np.unique(labels)
        if unknown := np.setdiff1d(test_labels, values).tolist():
            raise InputError(f"{folder}: val_data has classes that the training files lack: {listing(unknown)}.")
        return Parts(
            tuple(map(str, values.tolist())),
            ImageSplit.of(images, np.searchsorted(values, labels), self.image_size),
            test=ImageSplit.of(test_images, np.searchsorted(values, test_labels), self.image_size),
            label_values=tuple(values.tolist()),
        )


def _read(folder: Path, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = [], []
    for name in names:
        entry = read_pickle(folder / name)
        if not isinstance(entry, dict) or not {"data", "labels"} <= entry.keys():
            raise InputError(f"{folder / name} is not an ImageNet16 file: it lacks data or labels.")
        rows, numbers = np.asarray(entry["data"]), np.asarray(entry["labels"])
        if numbers.dtype.kind not in "iu" or numbers.ndim != 1 or (numbers < 1).any():
            raise InputError(f"{folder / name}: ImageNet16's labels are whole numbers that start at 1.")
        if rows.dtype != np.uint8 or rows.shape != (len(numbers), 3 * 16 * 16):
            raise InputError(f"{folder / name}: data is {rows.dtype} {rows.shape}, not uint8 ({len(numbers)}, 768).")
        images.append(rows[numbers <= CLASSES])
        labels.append(numbers[numbers <= CLASSES])
    if not sum(map(len, labels)):
        raise InputError(f"{folder}: {listing(names)} hold no image of the classes 1 to {CLASSES}.")
    return np.concatenate(images).reshape(-1, 3, 16, 16).transpose(0, 2, 3, 1), np.concatenate(labels)
