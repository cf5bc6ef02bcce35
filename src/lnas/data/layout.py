"""Which file belongs to which class and split, in a folder of class folders."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lnas.core.errors import InputError
from lnas.core.task import Kind
from lnas.data.files import find_images, hidden, kinds_in, printable
from lnas.data.stratify import listing

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(("val", "valid", "validation"), "valid")
_FILLERS = frozenset({"image", "images", "img", "imgs", "photos", "pictures", "data", "dataset", "set", "split"})
_BATCHES = frozenset({"part", "batch", "chunk"})

Classes = dict[str, list[str]]
"""Each class's files."""


class Listing(NamedTuple):
    paths: list[str]
    """Strings, because a million `Path` objects take several times the memory."""
    labels: np.ndarray


class Layout(NamedTuple):
    classes: tuple[str, ...]
    listings: dict[str, Listing]
    """Of "train" and, where they exist, of "valid" and "test"."""
    warnings: list[str]
    kind: Kind = "single_label"


def read_layout(root: Path, levels: Sequence[int] | None = None, exact_names: bool = False, fewest: int = 2) -> Layout:
    """`levels` are the depths of the folders that name a class: 1 is the top, and -1 the one that holds the file.

    With `exact_names`, a split's folder has no other word in its name. There must be `fewest` classes.
    """
    warnings: list[str] = []
    kinds = kinds_in(root)
    while levels is None and (inner := _unwrapped(root)):
        root = inner
    folders = _split_folders(root, exact_names, warnings)
    while levels is None and _unwrapped(folders["train"]):
        folders = {split: _unwrapped(folder) or folder for split, folder in folders.items()}
    found = {split: _classes(folder, levels or (1,), kinds, warnings) for split, folder in folders.items()}
    if len(train := found["train"]) < fewest:
        raise InputError(
            f"{root} needs at least two folders of images, one for each class, but it has "
            f"{f'only {listing(list(train))}' if train else 'none'}. For labels in a CSV file, set data.labels."
        )
    if levels is None:
        warnings += _check_nesting(folders["train"], train)
    return arrange(root, found, warnings, str.casefold)


def arrange(root: Path, found: dict[str, Classes], warnings: list[str], key: Callable[[str], str] = str) -> Layout:
    """Sort and number the classes. Names with one `key` are one class."""
    classes, listings = sorted(found["train"]), {}
    known = set(map(key, classes))
    for split, own in found.items():
        if unknown := [name for name in own if key(name) not in known]:
            raise InputError(f"{root}: the {split} split has classes that train lacks: {listing(unknown)}.")
        by_key = {key(name): paths for name, paths in own.items()}
        files = [by_key.get(key(name), []) for name in classes]
        if own:
            labels = np.repeat(np.arange(len(classes)), [len(paths) for paths in files])
            listings[split] = Listing([path for paths in files for path in paths], labels)
    return Layout(tuple(classes), listings, warnings)


def words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+", name)]


def split_in(name: str) -> str | None:
    """The one split that a name such as `train_images` or `TestLabels` mentions."""
    found = {SPLITS[word] for word in words(name) if word in SPLITS}
    return found.pop() if len(found) == 1 else None


def is_container(name: str) -> bool:
    """Whether a folder's name, such as `images_part_1`, tells nothing of what its pictures show."""
    return bool(set(words(name)) & (_FILLERS | _BATCHES | SPLITS.keys()))


def named_splits(folders: list[Path], exact: bool = False) -> dict[Path, str]:
    """Other words count if they are empty, as in `test_set`, or if another split shares them, as in `seg_test`."""
    if exact:
        return {folder: SPLITS[name] for folder in folders if (name := folder.name.strip().lower()) in SPLITS}
    mentioned = {folder: split for folder in folders if (split := split_in(folder.name))}
    rest = {
        folder: [word for word in words(folder.name) if word not in _FILLERS | SPLITS.keys()] for folder in mentioned
    }
    return {
        folder: split
        for folder, split in mentioned.items()
        if not rest[folder] or any(rest[other] == rest[folder] and mentioned[other] != split for other in mentioned)
    }


def subfolders(parent: Path) -> list[Path]:
    try:
        return sorted(path for path in parent.iterdir() if not hidden(path.name) and path.is_dir())
    except OSError as error:
        raise InputError(f"{parent} cannot be read as a folder: {error.strerror}.") from error


def _unwrapped(folder: Path) -> Path | None:
    """The only folder within, if that holds folders: unpacking an archive often adds such a level."""
    inner = subfolders(folder)
    if len(inner) == 1 and not inner[0].is_symlink() and subfolders(inner[0]):
        return None if _loose(folder, kinds_in(folder)) or _loose(inner[0], kinds_in(folder)) else inner[0]
    return None


def _split_folders(root: Path, exact_names: bool, warnings: list[str]) -> dict[str, Path]:
    splits: dict[str, Path] = {}
    named = named_splits(subfolders(root), exact_names)
    for folder, split in named.items():
        if splits.setdefault(split, folder) != folder:
            raise InputError(
                f"{root} has both {splits[split].name} and {folder.name}. Keep one {split} folder, with a folder for "
                "each class in it. For labels in a CSV file, set data.labels."
            )
    others = [folder for folder in subfolders(root) if folder not in named]
    # A class may be called "train" or "test". A split's folder is one that holds folders.
    nested = [split for split, folder in splits.items() if len(subfolders(_unwrapped(folder) or folder)) > 1]
    if not nested:
        if splits and (not others or (len(splits) > 1 and not exact_names)):
            raise InputError(
                f"{root}: {listing([folder.name for folder in splits.values()])} must hold a folder for each class. "
                "For labels in a CSV file, set data.labels."
            )
        return {"train": root}
    others = [folder for folder in others if find_images(folder)]
    if "train" not in nested or (others and len(splits) == 1):
        raise InputError(
            f"{root} mixes the split folder {splits[nested[0]].name} with other folders of images. "
            "Move the class folders for training into train/, or rename a class that is called like a split."
        )
    if others:
        warnings.append(f"Left out {listing([folder.name for folder in others])} in {root}: not train, val or test.")
    return splits


def _classes(folder: Path, levels: Sequence[int], kinds: frozenset[str], warnings: list[str]) -> Classes:
    """Names are the same however macOS spells accents."""
    classes: Classes = {}
    loose, deepest, start = _loose(folder, kinds), max(map(abs, levels)), len(folder.parts)
    for child in subfolders(folder):
        if not (paths := find_images(child, kinds)):
            warnings.append(f"Left out {child}: it holds no images.")
        for path in paths:
            if len(names := path.parts[start:-1]) < deepest:
                loose += 1
            else:
                name = "/".join(names[level - (level > 0)] for level in levels)
                classes.setdefault(unicodedata.normalize("NFC", printable(name)), []).append(str(path))
    spellings: dict[str, str] = {}
    for name in classes:
        if (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(f"{folder} has both {other} and {name}. Merge them, or rename one.")
    if loose:
        warnings.append(f"Left out {loose:,} images in {folder} that lie in no class's folder.")
    return classes


def _check_nesting(folder: Path, classes: Classes) -> list[str]:
    """Where every class has only folders, the level below may be the one that is meant."""
    start = len(folder.parts) + 1
    below = [{"".join(Path(path).parts[start:-1][:1]) for path in paths} for paths in classes.values()]
    if any("" in names or len(names) < 2 for names in below):
        return []
    top, inner = listing(list(classes), 3), listing(sorted(below[0]), 3)
    advice = f"Set data.level=1 for the classes {top}, or data.level=2 for {inner}."
    if 2 * len(set.intersection(*below)) > max(map(len, below)):
        raise InputError(f"Each folder in {folder} holds the same folders, so either could be the classes. {advice}")
    return [f"The classes are the top folders, which hold others. {advice} data.groups=folder keeps each in one split."]


def _loose(folder: Path, kinds: frozenset[str]) -> int:
    return sum(path.suffix.lower() in kinds and not hidden(path.name) for path in folder.iterdir())
