"""Images that a trained model has not seen, as the batches that it was tested on."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lnas.core.errors import InputError
from lnas.data import datasets
from lnas.data.arrays import Images, InMemory, Source
from lnas.data.catalogue import Catalogue
from lnas.data.files import find_images, kinds_in
from lnas.data.npz import arrays_of, opened_npz, splits_in
from lnas.data.pixels import in_threads
from lnas.data.preprocessing import Preprocessing
from lnas.data.stratify import listing
from lnas.data.targets import Targets, as_array, as_labels, in_order
from lnas.data.transforms import as_floats, own_randomness, without_augmentation

BATCH, BATCH_PIXELS = 128, 2**19
"""A batch has at most this many images, and this many pixels unless one image has more."""


def inputs(source: Any, preprocessing: Preprocessing) -> Iterator[Tensor]:
    """Batches of float32 shaped (n, C, H, W).

    `source` is a file, a folder, an .npz file, a picture, an array or a tensor of one image or of several, a list of
    any of these single images, or a Dataset.
    """
    if _is_path(source):
        path = _existing(source)
        if _is_npz(path):
            with opened_npz(path) as archive:
                yield from _from_source(
                    arrays_of(archive, _last(splits_in(archive)), "images")["images"], preprocessing
                )
        else:
            yield from _from_files(image_files(path), preprocessing)
    elif isinstance(source, Image.Image):
        yield from _from_items([source], preprocessing)
    elif isinstance(source, np.ndarray | Tensor) and source.ndim > 1:
        values = as_array(source)
        batch = values[None] if _is_one_image(values.shape, preprocessing) else values
        yield from _from_source(InMemory(batch, "images"), preprocessing)
    elif datasets.is_dataset(source):
        yield from (images for images, _ in _from_dataset(source, preprocessing))
    elif isinstance(source, Iterable) and not isinstance(source, dict | torch.utils.data.DataLoader):
        yield from _from_items(list(source), preprocessing)
    else:
        raise InputError(f"A {type(source).__name__} is not images. Give paths, pictures, arrays or a Dataset.")


def labelled(
    source: Any,
    preprocessing: Preprocessing,
    *,
    labels: Sequence[Path] | None = None,
    label_column: Sequence[str] = (),
    level: Sequence[int] | None = None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """As `inputs`, with labels encoded as in training. The keywords are `Folder`'s, for a folder.

    `source` is (images, labels), a Dataset, an .npz file or a folder. Of several splits, the last is taken.
    """
    targets = preprocessing.targets()
    if _is_path(source):
        path = _existing(source)
        if _is_npz(path):
            with opened_npz(path) as archive:
                found = arrays_of(archive, _last(splits_in(archive)), "images", "labels")
                given = as_labels(found["labels"].whole(), found["labels"].key, found["images"].shape[0])
                encoded = targets.encode(given, found["labels"].key)
                yield from _paired(_from_source(found["images"], preprocessing), encoded)
        else:
            catalogue = Catalogue(path, labels, label_column, level, targets.kind, targets.classes)
            paths, encoded = _folder(catalogue, targets)
            yield from _paired(_from_files(paths, preprocessing), encoded)
    elif datasets.is_pair(source) or _is_dataset_with_labels(source):
        images, given = source
        encoded = targets.encode(as_labels(in_order(given, targets.classes), "labels", len(images)), "labels")
        if datasets.is_dataset(images):
            yield from _paired(inputs(images, preprocessing), encoded)
        elif isinstance(images, np.ndarray | Tensor) and images.ndim > 1:
            yield from _paired(_from_source(InMemory(images, "images"), preprocessing), encoded)
        else:
            yield from _paired(_from_items(list(images), preprocessing), encoded)
    elif datasets.is_dataset(source):
        for images, own in _from_dataset(source, preprocessing):
            encoded = targets.encode(as_labels(own, "The dataset's label", len(images)), "The dataset")
            yield images, torch.from_numpy(encoded)
    else:
        raise InputError(
            f"A {type(source).__name__} has no labels. Give (images, labels), a Dataset, an .npz file or a folder."
        )


def image_files(path: Path) -> list[Path]:
    """The file itself, or a folder's images at any depth, in the order that `inputs` gives them."""
    paths = [path] if path.is_file() else find_images(path, kinds_in(path))
    if not paths:
        raise InputError(f"{path} holds no images.")
    return paths


def read_files(paths: Sequence[Path | str], preprocessing: Preprocessing) -> Iterator[list[np.ndarray | InputError]]:
    """Batches of float32 images shaped (C, H, W). A file that cannot be read gives its error in its place."""
    preprocessing.require_readable()

    def read(path: Path | str) -> np.ndarray | InputError:
        try:
            return as_floats(preprocessing.read(path, strict=True))
        except InputError as error:
            return error

    for batch in _batches(paths, preprocessing):
        # A user's transforms draw from the global generators, which threads would share.
        yield list(map(read, batch)) if preprocessing.transform else in_threads(read, batch)


def _from_files(paths: Sequence[Path | str], preprocessing: Preprocessing) -> Iterator[Tensor]:
    for batch in read_files(paths, preprocessing):
        if errors := [image for image in batch if isinstance(image, InputError)]:
            raise errors[0]
        yield torch.from_numpy(np.array(batch))


def _from_source(source: Source, preprocessing: Preprocessing) -> Iterator[Tensor]:
    # A dataset's tensors have their channels first, even where the shape would suggest otherwise.
    is_planar = preprocessing.tensor_type is not None and source.shape[1:] == preprocessing.shape
    images = Images(source, preprocessing.shape[0])
    was_planar = len(source.shape) == 4 and source.shape[1] == preprocessing.shape[0]
    for piece in (np.moveaxis(piece, 1, 3) for piece in source.pieces()) if is_planar else images:
        for batch in _batches(range(len(piece)), preprocessing):
            try:
                values = preprocessing.from_batch(piece[batch[0] : batch[-1] + 1], was_planar)
            except ValueError as error:
                raise InputError(f"{source.key} does not suit this model: {error}.") from error
            yield torch.from_numpy(values)


def _from_items(items: Sequence[Any], preprocessing: Preprocessing) -> Iterator[Tensor]:
    """Paths, pictures or arrays, which may differ in size."""
    if not items:
        raise InputError("There are no images.")
    if all(map(_is_path, items)):
        yield from _from_files([Path(item).expanduser() for item in items], preprocessing)
        return
    for batch in _batches(items, preprocessing):
        if len({getattr(item, "shape", None) for item in batch} - {None}) == 1 and len(set(map(type, batch))) == 1:
            # Together, since one dark image alone may look as if it were on another scale.
            yield torch.cat(list(_from_source(InMemory(batch, "images"), preprocessing)))
        else:
            yield torch.cat([_from_item(item, preprocessing) for item in batch])


def _from_item(item: Any, preprocessing: Preprocessing) -> Tensor:
    if _is_path(item):
        return next(_from_files([Path(item).expanduser()], preprocessing))
    if not isinstance(item, Image.Image):
        return next(_from_source(InMemory([item], "images"), preprocessing))
    preprocessing.require_readable()
    try:
        return torch.from_numpy(as_floats(preprocessing.from_image(item, strict=True))[None])
    except (ValueError, OSError) as error:
        raise InputError(f"A picture does not suit this model: {error}.") from error


def _from_dataset(dataset: Any, preprocessing: Preprocessing) -> Iterator[tuple[Tensor, list[Any]]]:
    """Without its augmentation. A class is given by its name where the dataset and the model both have that."""
    if not len(dataset):
        raise InputError("The dataset is empty.")
    dataset = datasets.with_transforms(dataset, without_augmentation)
    transform = preprocessing.transform
    if transform and not transform.mean and preprocessing.tensor_type is None and datasets.transforms_of(dataset, 0):
        preprocessing = replace(preprocessing, transform=None)  # type: ignore[type-var]  # It has cropped them already.
    names = set(preprocessing.classes) if preprocessing.kind == "single_label" else set()
    by_name = bool(names & set(map(str, datasets.all_class_names(dataset))))
    for rows in _batches(range(len(dataset)), preprocessing):
        with own_randomness():
            items = [datasets.item(dataset, row, row)[0] for row in rows]
        images = [item[0] if isinstance(item, tuple | list) else item for item in items]
        labels = [item[1] if isinstance(item, tuple | list) and len(item) > 1 else None for item in items]
        if by_name:
            labels = [_class_name(dataset, row, label) for row, label in zip(rows, labels, strict=True)]
        yield torch.cat(list(_from_items(images, preprocessing))), labels


def _class_name(dataset: Any, row: int, label: Any) -> Any:
    """ImageFolder numbers the folders that it finds, so its numbers shift where a class is missing."""
    number = as_array(label)
    name = datasets.class_name(dataset, row, number.item()) if number.size == 1 else None
    return label if name is None else str(name)


def _folder(catalogue: Catalogue, targets: Targets) -> tuple[list[str], np.ndarray]:
    layout, _ = catalogue.read()
    paths, labels = layout.listings[_last([name for name in ("train", "valid", "test") if name in layout.listings])]
    if targets.kind == "single_label":
        return paths, targets.encode(np.array(layout.classes)[labels], str(catalogue.root))
    if targets.kind == "regression" and len(layout.classes) == len(targets.classes) == 1:
        return paths, labels
    if unknown := [name for name in layout.classes if name not in targets.classes]:
        raise InputError(f"{catalogue.root} has labels that the training set lacks: {listing(unknown)}.")
    if targets.kind == "regression" and (missing := [name for name in targets.classes if name not in layout.classes]):
        raise InputError(f"The labels in {catalogue.root} lack {listing(missing)}.")
    encoded = np.zeros((len(paths), len(targets.classes)), np.float32)
    encoded[:, [targets.classes.index(name) for name in layout.classes]] = labels
    return paths, encoded


def _paired(batches: Iterable[Tensor], labels: np.ndarray) -> Iterator[tuple[Tensor, Tensor]]:
    start = 0
    for images in batches:
        yield images, torch.from_numpy(labels[start : start + len(images)])
        start += len(images)


def _batches[T](items: Sequence[T], preprocessing: Preprocessing) -> Iterator[Sequence[T]]:
    size = min(BATCH, max(1, BATCH_PIXELS // math.prod(preprocessing.shape[1:])))
    return (items[start : start + size] for start in range(0, len(items), size))


def _is_one_image(shape: tuple[int, ...], preprocessing: Preprocessing) -> bool:
    """Three axes are one image with bands, or several grey ones."""
    if len(shape) != 3:
        return len(shape) == 2
    channels = preprocessing.shape[0]
    if channels > 1 and channels in (shape[0], shape[2]):
        return True
    return shape[1:] != preprocessing.shape[1:] and shape[2] <= 4


def _is_dataset_with_labels(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2 and datasets.is_dataset(source[0])


def _last(splits: Sequence[str]) -> str:
    return splits[-1] if splits else "test"


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz" and path.is_file()


def _existing(source: Any) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    return path
