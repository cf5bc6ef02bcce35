"""Images in one NumPy archive, laid out as MedMNIST publishes them."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lnas.core.errors import InputError
from lnas.data.archive import Stored
from lnas.data.arrays import Labelled, Reading
from lnas.data.base import Location, configurable, existing
from lnas.data.images import UserImages, with_test
from lnas.data.splits import Parts
from lnas.data.stratify import listing

_SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


@configurable
class Npz(UserImages):
    """An archive with `train_images` and `train_labels`, and perhaps the same for `val` and `test`."""

    path: Location = None

    def load(self) -> Parts:
        path = existing(self.path, "an .npz file with the keys train_images and train_labels")
        reading = Reading(self.image_size, self.channels, self.chosen_kind, self.legacy)
        return with_test(read_npz(path, reading), self.seed)


def read_npz(path: Path, reading: Reading) -> Parts:
    with opened_npz(path) as archive:
        splits = {}
        for split in dict.fromkeys(["train", *splits_in(archive)]):
            found = arrays_of(archive, split, "images", "labels")
            groups = found["groups"].whole() if "groups" in found else None
            splits[split] = Labelled(found["images"], found["labels"].whole(), groups)
        return reading.parts(splits)


@contextmanager
def opened_npz(path: Path) -> Iterator[zipfile.ZipFile]:
    """A failure names the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, IsADirectoryError) as error:
        raise InputError(f"{path} is not a complete .npz file. For a folder of images, use data=folder.") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def splits_in(archive: zipfile.ZipFile) -> list[str]:
    """Of "train", "val" and "test", in that order."""
    return [split for split in ("train", "val", "test") if _names(archive, split)]


def arrays_of(archive: zipfile.ZipFile, split: str, *required: str) -> dict[str, Stored]:
    """Whichever of "images", "labels" and "groups" the split has."""
    names = _names(archive, split)
    if missing := [f"{split}_{content}" for content in required if content not in names]:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        raise InputError(f"It lacks {' and '.join(missing)}. Its keys are {listing(keys)}.")
    return {content: Stored(archive, name) for content, name in names.items()}


def _names(archive: zipfile.ZipFile, split: str) -> dict[str, str]:
    names = {}
    for name in archive.namelist():
        prefix, _, content = name.lower().removesuffix(".npy").partition("_")
        if _SPLITS.get(prefix) == split and content in ("images", "labels", "groups"):
            names[content] = name
    return names
