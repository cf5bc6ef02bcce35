"""Which file belongs to which class and split, in a folder of class folders."""

import logging
import unicodedata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lnas.core.errors import InputError
from lnas.data.files import EXTENSIONS, find_images, hidden
from lnas.data.stratify import listing

log = logging.getLogger(__name__)

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "valid")


class Listing(NamedTuple):
    paths: list[str]
    """Strings, because a million `Path` objects take several times the memory."""
    labels: np.ndarray


def read_layout(root: Path) -> tuple[tuple[str, ...], dict[str, Listing]]:
    """The sorted classes, and the files of "train" and, where they exist, of "valid" and "test"."""
    found = {split: _classes(folder) for split, folder in _split_folders(root).items()}
    train = found["train"]
    if len(train) < 2:
        holds = f"only {listing([name for name, _ in train.values()])}" if train else "none"
        raise InputError(f"{root} needs at least two folders of images, one for each class, but it has {holds}.")
    keys = sorted(train, key=lambda key: train[key][0])
    listings = {}
    for split, classes in found.items():
        if unknown := [name for key, (name, _) in classes.items() if key not in train]:
            raise InputError(f"{root}: the {split} split has classes that train lacks: {listing(unknown)}.")
        files = [classes[key][1] if key in classes else [] for key in keys]
        if classes:
            labels = np.repeat(np.arange(len(keys)), [len(paths) for paths in files])
            listings[split] = Listing([path for paths in files for path in paths], labels)
    return tuple(train[key][0] for key in keys), listings


def _split_folders(root: Path) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    others = []
    for folder in _folders(root):
        split = _SPLITS.get(folder.name.strip().lower())
        if split is None:
            others.append(folder)
        elif splits.setdefault(split, folder) != folder:
            raise InputError(f"{root} has both {splits[split].name} and {folder.name}. Keep one {split} folder.")
    # A class may be called "train" or "test". A split's folder is one that holds folders.
    nested = [split for split, folder in splits.items() if len(_folders(folder)) > 1]
    if not nested:
        if splits and not others:
            raise InputError(f"{root}: {listing([f.name for f in splits.values()])} must hold a folder for each class.")
        return {"train": root}
    others = [folder for folder in others if find_images(folder)]
    if "train" not in nested or (others and len(splits) == 1):
        raise InputError(
            f"{root} mixes the split folder {splits[nested[0]].name} with other folders of images. "
            "Move the class folders for training into train/, or rename a class that is called like a split."
        )
    if others:
        log.warning(f"Left out {listing([folder.name for folder in others])} in {root}: not train, val or test.")
    return splits


def _classes(folder: Path) -> dict[str, tuple[str, list[str]]]:
    """Each class's name and files, under a key that ignores letter case and how macOS spells accents."""
    classes: dict[str, tuple[str, list[str]]] = {}
    for child in _folders(folder):
        name = unicodedata.normalize("NFC", child.name)
        paths = [str(path) for path in find_images(child)]
        if not paths:
            log.warning(f"Left out {child}: it holds no images.")
        elif name.casefold() in classes:
            raise InputError(f"{folder} has both {classes[name.casefold()][0]} and {name}. Merge them, or rename one.")
        else:
            classes[name.casefold()] = name, paths
    if loose := sum(path.suffix.lower() in EXTENSIONS and not hidden(path.name) for path in folder.iterdir()):
        log.warning(f"Left out {loose:,} images that lie in {folder} itself, in no class's folder.")
    return classes


def _folders(parent: Path) -> list[Path]:
    try:
        return sorted(path for path in parent.iterdir() if not hidden(path.name) and path.is_dir())
    except OSError as error:
        raise InputError(f"{parent} cannot be read as a folder: {error.strerror}.") from error
