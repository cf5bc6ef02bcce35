"""A user's own images, in one folder for each class or with a table of labels."""

import math
from contextlib import suppress
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from lnas.core import memory
from lnas.core.errors import InputError
from lnas.core.settings import Natural
from lnas.data.arrays import Reading
from lnas.data.base import AS_TEXT, Location, configurable, existing
from lnas.data.catalogue import TABLES, Catalogue, Off, groups_of, located
from lnas.data.copies import thumbnails
from lnas.data.images import UserImages, with_test
from lnas.data.layout import Layout, Listing, read_layout
from lnas.data.npz import read_npz
from lnas.data.pixels import Files, Memory, content_keys, in_threads, pieces
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts, sides
from lnas.data.stratify import listing
from lnas.data.survey import survey

NORMALISATION_SAMPLE = 2048
"""How many images give the normalisation, which then does not depend on whether they are streamed."""

_SEVERAL = BeforeValidator(lambda value: [value] if value and isinstance(value, str | int | Path) else value)
_COLUMNS = BeforeValidator(lambda value: [value] if isinstance(value, str | int) else value)
Level = Annotated[int, Field(ge=1)] | Annotated[int, Field(le=-1)]


@configurable
class Folder(UserImages):
    """Image files, in one folder for each class or beside a table of labels. docs/data.md has the layouts."""

    path: Location = None
    _: KW_ONLY
    memory_mb: Natural = 1024
    """Decoded images beyond this are streamed from their files."""
    labels: Annotated[list[Path] | Off | None, _SEVERAL] = None
    """A CSV file of file names and labels, or several. None looks in `path`, and False uses the folders."""
    label_column: Annotated[list[Annotated[str, AS_TEXT]] | None, _COLUMNS] = None
    groups: str | Off | None = None
    """What stays in one split: a column of the labels, `folder`, or a regular expression for file names."""
    level: Annotated[list[Level] | None, _SEVERAL] = None
    """The folders that name the classes, where they are nested: 1 is the top, and -1 holds the file."""

    def settings(self) -> dict[str, Any] | None:
        settings = super().settings()
        if settings and self.path and self.labels:
            with suppress(InputError):  # Loading will name the table that is missing.
                settings["labels"] = [str(located(path, self.path.expanduser()).absolute()) for path in self.labels]
        return settings

    def load(self) -> Parts:
        path = existing(self.path, "a folder that holds one folder of images for each class, or an .npz file")
        if path.is_file():
            return with_test(self._archive(path), self.seed)
        (classes, listings, warnings, kind), groups = self._layout(path)
        self.warn(*warnings)
        size = None if self.image_size is None else sides(self.image_size)
        preprocessing = survey(listings["train"].paths, size, self.channels, self.legacy, self.largest_side)
        count = sum(len(files.paths) for files in listings.values())
        needed = count * math.prod(preprocessing.shape)
        # Training needs the other half. A legacy run's normalisation depends on streaming, so it has no such choice.
        keep = needed <= self.memory_mb * 2**20 and (self.legacy or needed <= memory.available() // 2)
        faults: list[str] = []
        splits = {name: _scan(files, groups, preprocessing, keep, faults) for name, files in listings.items()}
        if faults:
            lines = listing(sorted(faults), 20, "\n  ")
            raise InputError(f"Remove or replace {len(faults):,} of the {count:,} images:\n  {lines}")
        parts = Parts(classes, splits["train"], splits.get("valid"), splits.get("test"), preprocessing, kind=kind)
        return with_test(parts, self.seed)

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if train.streaming or not self.legacy:
            train = train.subset(np.arange(0, len(train), -(-len(train) // NORMALISATION_SAMPLE)))
        return super().normalisation(train)

    def _layout(self, root: Path) -> tuple[Layout, dict[str, str]]:
        if self.legacy:
            return read_layout(root, (1,), exact_names=True), {}
        levels = self.level or ((1,) if self.groups == "folder" and not self.labels else None)
        layout, tables = Catalogue(root, self.labels, self.label_column or (), levels, self.chosen_kind).read()
        paths = [path for files in layout.listings.values() for path in files.paths]
        return layout, groups_of(root, paths, self.groups, tables, self.label_column[0] if self.label_column else None)

    def _archive(self, path: Path) -> Parts:
        if path.name.lower().endswith(TABLES):
            raise InputError(
                f"data.path={path} is a table. Give it as data.labels, and the images' folder as data.path."
            )
        if path.suffix.lower() != ".npz":
            raise InputError(f"data.path={path} is neither a folder nor an .npz file. Unpack an archive first.")
        if given := [name for name in ("labels", "label_column", "groups", "level") if getattr(self, name)]:
            raise InputError(f"data.{given[0]} is for a folder. An .npz file has train_labels and train_groups.")
        return read_npz(path, Reading(self.image_size, self.channels, self.chosen_kind, self.legacy, self.largest_side))


def _scan(
    files: Listing, groups: dict[str, str], preprocessing: Preprocessing, keep: bool, faults: list[str]
) -> ImageSplit:
    """Decode every file once, which finds the corrupt ones and the copies. The pixels stay only if `keep`."""

    def decode(path: str) -> np.ndarray:
        try:
            return preprocessing.read(path)
        except InputError as error:
            faults.append(str(error))
            return np.zeros(preprocessing.shape, np.uint8)

    count = len(files.paths)
    images = np.empty((count if keep else 0, *preprocessing.shape), np.uint8)
    keys, small = [], []
    for piece in pieces(count, preprocessing.shape):
        chunk = np.stack(in_threads(decode, files.paths[piece]))
        keys.append(content_keys(chunk))
        small.append(thumbnails(chunk))
        if keep:
            images[piece] = chunk
    return ImageSplit(
        Memory(images) if keep else Files(files.paths, preprocessing),
        np.arange(count),
        files.labels,
        np.concatenate(keys),
        groups=np.array([groups.get(path, "") for path in files.paths], object) if groups else None,
        files=np.array(files.paths, object),
        thumbnails=np.concatenate(small),
    )
