"""Images in one NumPy archive, laid out as MedMNIST publishes them."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lnas.core.errors import InputError
from lnas.core.settings import Count, Natural, checked
from lnas.data.archive import Stored
from lnas.data.base import Location, existing
from lnas.data.depth import Depth
from lnas.data.files import bands_last
from lnas.data.images import BatchSize, ImageData, ImageSize, Shift, with_test
from lnas.data.pixels import pieces, planar, require_room
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts, sides
from lnas.data.stratify import listing
from lnas.data.survey import within

_SPLITS = ("train", "val", "test")
_ALIASES = {"valid": "val", "validation": "val"}


class Npz(ImageData):
    @checked
    def __init__(
        self,
        path: Location = None,
        batch_size: BatchSize = 64,
        image_size: ImageSize = None,
        seed: Natural = 0,
        flip: bool = False,
        shift: Shift = 0.125,
        channels: Count | None = None,
        drop_copies: bool = True,
    ) -> None:
        super().__init__(batch_size, image_size, seed, flip, shift)
        self.path = path
        self.channels = channels
        self.drop_copies = drop_copies

    def load(self) -> Parts:
        path = existing(self.path, "an .npz file with the keys train_images and train_labels")
        return with_test(read_npz(path, self.image_size, self.channels, self.legacy), self.seed)


def read_npz(path: Path, size: ImageSize, channels: int | None, legacy: bool, largest: int | None = None) -> Parts:
    """Without `size`, images keep theirs unless they have more pixels than a square of side `largest`."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = _arrays(archive)
            images = {name: _Images(found["images"], channels) for name, found in arrays.items()}
            train = images["train"]
            for other in images.values():
                if other.shape != train.shape:
                    raise InputError(f"{other.key} are shaped {other.shape}, but train_images {train.shape}.")
            labels = {
                name: _labels(found["labels"].key, found["labels"].whole(), images[name].count)
                for name, found in arrays.items()
            }
            values = np.unique(labels["train"])
            for name, own in labels.items():
                if unknown := sorted(set(own.tolist()) - set(values.tolist())):
                    raise InputError(f"{name}_labels has classes that train_labels lacks: {listing(unknown)}.")
            preprocessing = _preprocessing(train, size, channels, legacy, largest)
            splits = {
                name: ImageSplit.in_memory(
                    planar(own.as_bytes(preprocessing.depth or Depth(), strict=not legacy), own.count, preprocessing),
                    np.searchsorted(values, labels[name]),
                    _groups(arrays[name].get("groups"), own.count),
                )
                for name, own in images.items()
            }
    except (zipfile.BadZipFile, IsADirectoryError) as error:
        raise InputError(f"{path} is not a complete .npz file. For a folder of images, use data=folder.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    classes = tuple(map(str, values.tolist()))
    return Parts(classes, splits["train"], splits.get("val"), splits.get("test"), preprocessing)


class _Images:
    def __init__(self, stored: Stored, channels: int | None) -> None:
        if len(stored.shape) not in (3, 4) or 0 in stored.shape or stored.dtype.kind not in "buif":
            raise InputError(
                f"{stored.key} is {stored.dtype} shaped {stored.shape}. "
                "Expected numbers shaped (N, H, W), (N, H, W, C) or (N, C, H, W)."
            )
        self.stored, self.channels, self.key, self.count = stored, channels, stored.key, stored.shape[0]
        self.shape = self._bands_last(np.broadcast_to(0, stored.shape)).shape[1:]

    def __iter__(self) -> Iterator[np.ndarray]:
        """Pieces shaped (n, H, W, B)."""
        start = 0
        for piece in self.stored.pieces():
            if piece.dtype.kind == "f" and not np.isfinite(piece).all():
                first = start + np.argwhere(~np.isfinite(piece))[0, 0]
                raise InputError(f"{self.key} holds NaN or infinity, first in image {first}.")
            yield self._bands_last(piece)
            start += len(piece)

    def as_bytes(self, depth: Depth, strict: bool) -> Iterator[np.ndarray]:
        for piece in self:
            try:
                yield depth.to_bytes(piece, strict and not self.key.lower().startswith("train"))
            except ValueError as error:
                raise InputError(f"{self.key} is not on the scale of train_images: {error}.") from error

    def _bands_last(self, images: np.ndarray) -> np.ndarray:
        return images[..., None] if images.ndim == 3 else bands_last(images, self.channels)


def _preprocessing(
    train: _Images, size: ImageSize, channels: int | None, legacy: bool, largest: int | None
) -> Preprocessing:
    height, width, bands = train.shape
    if size is None and largest and max(height, width) > largest:
        size = largest if legacy else within(height, width, 1, largest)
    channels = channels or (3 if legacy and bands == 4 else bands)
    if channels != bands and (channels not in (1, 3) or bands > 4):
        raise InputError(f"data.channels={channels} cannot be made from {bands} bands.")
    shape = (channels, *sides(size or (height, width)))
    require_room(train.count, shape)  # Before the pass that finds the range.
    if legacy:
        depth = Depth.legacy(train)
    elif train.stored.dtype == np.uint8 and any(piece.max() > 1 for piece in train):
        depth = Depth()
    else:
        parts = train if channels == bands else (piece[..., None] for piece in train)
        depth = Depth.of(parts, len(pieces(train.count, train.shape)))
    return Preprocessing(shape=shape, depth=depth)


def _arrays(archive: zipfile.ZipFile) -> dict[str, dict[str, Stored]]:
    """Each split's images, labels and any groups."""
    names: dict[str, dict[str, str]] = {split: {} for split in _SPLITS}
    for name in archive.namelist():
        split, _, kind = name.lower().removesuffix(".npy").partition("_")
        if kind in ("images", "labels", "groups"):
            names.get(_ALIASES.get(split, split), {})[kind] = name
    arrays = {}
    for split, found in names.items():
        if found or split == "train":
            if missing := [f"{split}_{kind}" for kind in ("images", "labels") if kind not in found]:
                keys = [name.removesuffix(".npy") for name in archive.namelist()]
                raise InputError(f"It lacks {' and '.join(missing)}. Its keys are {listing(keys)}.")
            arrays[split] = {kind: Stored(archive, name) for kind, name in found.items()}
    return arrays


def _groups(stored: Stored | None, count: int) -> np.ndarray | None:
    if stored is None:
        return None
    if stored.shape not in ((count,), (count, 1)):
        raise InputError(f"{stored.key} is shaped {stored.shape}. Expected one group per image: ({count},).")
    return stored.whole().reshape(count).astype(object)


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
