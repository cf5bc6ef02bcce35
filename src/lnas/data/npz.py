"""Images in one NumPy archive, laid out as MedMNIST publishes them."""

import logging
import zipfile
import zlib
from pathlib import Path

import numpy as np

from lnas.core.errors import InputError
from lnas.core.settings import Natural, checked
from lnas.data.base import Location, existing
from lnas.data.images import BatchSize, ImageData, ImageSplit, Parts, Shift, Side, with_test, without_leaks
from lnas.data.stratify import listing

log = logging.getLogger(__name__)

_SPLITS = ("train", "val", "test")
_ALIASES = {"valid": "val", "validation": "val"}


class Npz(ImageData):
    @checked
    def __init__(
        self,
        path: Location = None,
        batch_size: BatchSize = 64,
        image_size: Side | None = None,
        seed: Natural = 0,
        flip: bool = False,
        shift: Shift = 0.125,
    ) -> None:
        super().__init__(batch_size, image_size, seed, flip, shift)
        self.path = path

    def load(self) -> Parts:
        path = existing(self.path, "an .npz file with the keys train_images and train_labels")
        return read_npz(path, self.image_size, self.seed)


def read_npz(path: Path, side: int | None, seed: int, largest: int | None = None) -> Parts:
    """Without `side`, images keep their size unless it exceeds `largest`."""
    try:
        arrays = _arrays(path)
        images = {name: _images(f"{name}_images", pair[0]) for name, pair in arrays.items()}
        labels = {name: _labels(f"{name}_labels", pair[1], len(images[name])) for name, pair in arrays.items()}
        shape = images["train"].shape[1:]
        if side is None and largest and max(shape[:2]) > largest:
            side = largest
        values = np.unique(labels["train"])
        classes = tuple(map(str, values.tolist()))
        low, high = _range(images["train"])
        splits = {}
        for name in arrays:
            if images[name].shape[1:] != shape:
                raise InputError(f"{name}_images are shaped {images[name].shape[1:]}, but train_images {shape}.")
            if unknown := sorted(set(labels[name].tolist()) - set(values.tolist())):
                raise InputError(f"{name}_labels has classes that train_labels lacks: {listing(unknown)}.")
            splits[name] = ImageSplit.of(_bytes(images[name], low, high), np.searchsorted(values, labels[name]), side)
        return with_test(without_leaks(Parts(classes, splits["train"], splits.get("val"), splits.get("test"))), seed)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _arrays(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if not zipfile.is_zipfile(path):
        raise InputError("This is not a complete .npz file. For a folder of images, use data=folder.")
    with np.load(path, allow_pickle=False) as archive:
        keys = {}
        for key in archive.files:
            split, _, kind = key.lower().partition("_")
            keys[f"{_ALIASES.get(split, split)}_{kind}"] = key
        arrays = {}
        for name in _SPLITS:
            pair = (f"{name}_images", f"{name}_labels")
            missing = [key for key in pair if key not in keys]
            if len(missing) == 2 and name != "train":
                continue
            if missing:
                raise InputError(f"It lacks {' and '.join(missing)}. Its keys are {listing(archive.files)}.")
            try:
                arrays[name] = archive[keys[pair[0]]], archive[keys[pair[1]]]
            except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                raise InputError(
                    f"{' or '.join(pair)} cannot be read ({error}). Save arrays of numbers or strings, not of objects."
                ) from error
    return arrays


def _images(key: str, images: np.ndarray) -> np.ndarray:
    """As (N, H, W, C)."""
    shape = images.shape
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim == 4 and shape[1] in (1, 3) and shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if images.ndim != 4 or images.shape[3] not in (1, 3, 4) or not images.size or images.dtype.kind not in "buif":
        raise InputError(
            f"{key} is {images.dtype} shaped {shape}. Expected numbers shaped (N, H, W), or (N, H, W, C) "
            "or (N, C, H, W) with 1 or 3 channels."
        )
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise InputError(f"{key} holds NaN or infinity, first in image {np.argwhere(~np.isfinite(images))[0, 0]}.")
    return images


def _labels(key: str, labels: np.ndarray, count: int) -> np.ndarray:
    if labels.shape not in ((count,), (count, 1)):
        raise InputError(f"{key} is shaped {labels.shape}. Expected one class per image: ({count},) or ({count}, 1).")
    labels = labels.reshape(count)
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind == "f":
        if not (np.isfinite(labels) & (labels == labels.round())).all():
            raise InputError(f"{key} holds fractions or NaN. Classes are whole numbers or strings.")
        return labels.astype(np.int64)
    return labels


def _range(train: np.ndarray) -> tuple[float, float]:
    """The values that stand for black and for white."""
    low, high = float(train.min()), float(train.max())
    if low >= 0 and high <= 1:
        return 0, 1
    if low >= 0 and high <= 255 and (train.dtype.kind != "f" or high >= 128):
        return 0, 255
    log.warning(f"Pixels run from {low:g} to {high:g}. That range becomes 0 to 1: scale the model's inputs alike.")
    return low, high if high > low else low + 1


def _bytes(images: np.ndarray, low: float, high: float) -> np.ndarray:
    if images.dtype == np.uint8 and (low, high) == (0, 255):
        return images
    return ((images.astype(np.float32) - low) * (255 / (high - low))).round().clip(0, 255).astype(np.uint8)
