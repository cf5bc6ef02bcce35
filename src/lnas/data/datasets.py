"""What a user's map-style dataset tells beyond its items: names, groups, and how an item is made from a picture."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Dataset, IterableDataset, Subset, TensorDataset

from lnas.data.files import as_picture, bands_last
from lnas.data.transforms import (
    Step,
    Transform,
    as_floats,
    chained,
    flattened,
    is_compose,
    own_randomness,
    seed_all,
    without_augmentation,
)

_CHECKED = 12
"""The items that a transform has to reproduce before it is believed."""


def is_dataset(source: Any) -> bool:
    """Whether it is a map-style Dataset, or a list of (image, label) that serves as one."""
    if isinstance(source, list):
        return bool(source) and all(isinstance(item, tuple) and len(item) == 2 for item in source)
    return isinstance(source, Dataset) and not isinstance(source, IterableDataset) and hasattr(source, "__len__")


def is_pair(source: Any) -> bool:
    """Whether it is (images, labels)."""
    if not isinstance(source, tuple | list) or len(source) != 2 or is_dataset(source):
        return False
    return all(hasattr(part, "__len__") and not isinstance(part, str | Dataset) for part in source)


def layers(dataset: Any, row: int) -> Iterator[tuple[Any, int]]:
    """The datasets that an item passes through, outermost first, each with the item's row in it."""
    yield dataset, row
    if isinstance(dataset, Subset):
        yield from layers(dataset.dataset, int(dataset.indices[row]))
    elif isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, row)
        yield from layers(dataset.datasets[part], row - [0, *dataset.cumulative_sizes][part])
    elif name := _wrapped(dataset):
        yield from layers(getattr(dataset, name), row)


def attribute(dataset: Any, row: int, name: str) -> Any:
    """The item's entry in the outermost list of that name, such as `groups`, or None."""
    for layer, place in layers(dataset, row):
        values = getattr(layer, name, None)
        if hasattr(values, "__len__") and len(values) == len(layer):  # type: ignore[arg-type]
            entry = getattr(values, "iloc", values)[place]  # type: ignore[index]
            return entry.tolist() if isinstance(entry, Tensor | np.generic) else entry
    return None


def class_name(dataset: Any, row: int, label: int) -> str | None:
    """By the item's original target, since a wrapper or a `target_transform` may have renumbered the classes."""
    for layer, place in layers(dataset, row):
        if names := listed_classes(layer):
            target = attribute(layer, place, "targets") if hasattr(layer, "class_to_idx") else label
            return names[target] if isinstance(target, int) and 0 <= target < len(names) else None
    return None


def all_class_names(dataset: Any) -> Sequence[Any]:
    """The outermost list of them."""
    return next((names for layer, _ in layers(dataset, 0) if (names := listed_classes(layer))), ())


def listed_classes(owner: Any) -> Sequence[Any]:
    names = getattr(owner, "classes", None)
    return names.tolist() if isinstance(names, np.ndarray) else names if isinstance(names, Sequence) else ()


def transforms_of(dataset: Any, row: int) -> list[Step]:
    """In the order in which they act on the item."""
    found = [getattr(layer, name) for layer, _ in layers(dataset, row) if (name := _transform_name(layer))]
    return found[::-1]


def with_transforms(dataset: Any, change: Callable[[Step], Step]) -> Any:
    """A shallow copy whose transforms are changed. The user's own objects stay as they are."""
    changes: dict[str, Any] = {}
    if isinstance(dataset, ConcatDataset):
        changes["datasets"] = [with_transforms(part, change) for part in dataset.datasets]
    elif name := "dataset" if isinstance(dataset, Subset) else _wrapped(dataset):
        changes[name] = with_transforms(getattr(dataset, name), change)
    if name := _transform_name(dataset):
        changes[name] = change(getattr(dataset, name))
    if changes:
        dataset = copy.copy(dataset)
        vars(dataset).update(changes)
    return dataset


def with_transform_of(dataset: Any, row: int, lender: Any, lender_row: int) -> Any:
    """The dataset with another's transform, or None unless both are of one kind and it works."""
    own, lent = transforms_of(dataset, row), transforms_of(lender, lender_row)
    kinds = {type(list(layers(*place))[-1][0]) for place in ((dataset, row), (lender, lender_row))}
    if len(own) != 1 or len(lent) != 1 or len(kinds) > 1:
        return None
    changed = with_transforms(
        dataset, lambda transform: lent[0] if transform is own[0] else without_augmentation(transform)
    )
    with suppress(Exception), own_randomness():  # A transform raises what it likes on an input of another type.
        if changed[row][0].shape == dataset[row][0].shape:
            return changed
    return None


def item(dataset: Any, row: int, seed: int) -> tuple[Any, str | None]:
    """The item, and its file if it has just one."""
    seed_all(seed)
    paths, real = [], Image.open

    def watched(source: Any, *arguments: Any, **options: Any) -> Image.Image:
        paths.append(source if isinstance(source, str | Path) else getattr(source, "name", None))
        return real(source, *arguments, **options)

    # Datasets keep their paths in every conceivable way, but nearly all hand them to this function.
    with mock.patch.object(Image, "open", watched):
        result = dataset[row]
    if not paths and isinstance(sample := attribute(dataset, row, "samples"), tuple):  # torchvision's folders.
        paths.append(sample[0])
    return result, str(paths[0]) if len(paths) == 1 and isinstance(paths[0], str | Path) else None


def originals(dataset: Any, row: int, path: str | None) -> Iterator[Image.Image]:
    """The pictures that an item may have been made from: its file, or else its row of each array in the dataset."""
    if path:
        with Image.open(path) as image:
            yield image.copy()
        return
    layer, place = list(layers(dataset, row))[-1]
    stores = layer.tensors if isinstance(layer, TensorDataset) else getattr(layer, "__dict__", {"": layer}).values()
    for store in stores:
        if isinstance(store, Tensor | np.ndarray | list) and np.size(getattr(store, "shape", 1)):
            entry = store[place] if len(store) == len(layer) else None
            if picture := _picture(entry[0] if isinstance(entry, tuple | list) and entry else entry):
                yield picture


def find_transform(dataset: Any, rows: np.ndarray) -> Transform | None:
    """The first way that turns the dataset's own pictures into its items. One that can be stored is preferred.

    None if the items are the dataset's arrays as they are, which files then become as they do for an archive.
    """
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), _CHECKED)).astype(int)].tolist()
    steps = [step for transform in transforms_of(dataset, sample[0]) for step in flattened(transform)]
    with own_randomness():
        items = [item(dataset, row, row) for row in sample]
    try:
        pictures = [list(originals(dataset, row, path)) for row, (_, path) in zip(sample, items, strict=True)]
    except Exception:  # The files are not pictures, or the dataset keeps its items in a way of its own.
        return Transform(kept="nowhere")
    expected = [as_floats(result[0]) for result, _ in items]
    from_files = all(path for _, path in items)
    modes = ["RGB", "L", None] if from_files else [picture.mode for picture in pictures[0]]
    candidates = [Transform.stored(steps, mode) for mode in modes]
    candidates += [Transform(kept="in the data module", mode=mode, function=chained(steps)) for mode in modes]

    def reproduces(transform: Transform, picture: Image.Image, row: int, target: np.ndarray) -> bool:
        # Scaling a picture and scaling its tensor round differently.
        tolerance = 1.5 / 255 / min(transform.std or (1,))
        result = transform(picture, row)
        return result.shape == target.shape and bool(np.abs(result - target).max() <= tolerance)

    for transform in filter(None, candidates):
        with suppress(Exception):  # A transform raises what it likes on a picture of the wrong mode.
            cases = zip(pictures, sample, expected, strict=True)
            if all(any(reproduces(transform, one, row, target) for one in found) for found, row, target in cases):
                if transform.function:
                    return transform.probed(pictures[0][0])
                is_plain = len(transform.steps) == 1 and not transform.mean and not from_files
                return None if is_plain else transform
    return Transform(kept="nowhere")


def _picture(entry: Any) -> Image.Image | None:
    if isinstance(entry, Image.Image):
        return entry
    if not isinstance(entry, Tensor | np.ndarray) or entry.ndim not in (2, 3):
        return None
    values = np.asarray(entry)
    values = values[..., None] if values.ndim == 2 else bands_last(values)
    if values.dtype.kind not in "uif" or values.shape[2] > 4 or not 0 <= values.min() <= values.max() <= 255:
        return None
    values = (values * 255.0 if values.dtype.kind == "f" and values.max() <= 1 else values).round().astype(np.uint8)
    return as_picture(values)


def _wrapped(dataset: Any) -> str | None:
    """The attribute that holds another dataset of the same length, as a wrapper that adds a transform has."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if isinstance(value, Dataset) and hasattr(value, "__len__") and len(value) == len(dataset):
            return str(name)
    return None


def _transform_name(dataset: Any) -> str | None:
    """`transform`, or else the attribute that holds a torchvision Compose."""
    own = getattr(dataset, "__dict__", {})
    if callable(own.get("transform")):
        return "transform"
    return next((name for name, value in own.items() if is_compose(value)), None)
