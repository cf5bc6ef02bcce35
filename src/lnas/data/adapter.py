"""A user's own image LightningDataModule or Dataset as a `Data`."""

import getpass
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from filelock import FileLock
from torch import Tensor
from torch.utils import data as loading

from lnas.core.errors import InputError
from lnas.data import datasets
from lnas.data.augmentation import Augmentation
from lnas.data.base import Data
from lnas.data.batches import CPU
from lnas.data.copies import thumbnails
from lnas.data.files import printable
from lnas.data.images import ImageData, with_test
from lnas.data.pixels import content_keys, pieces
from lnas.data.planar import Pictures, with_planar_images
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts
from lnas.data.stratify import listing
from lnas.data.targets import Targets, TaskSetting, as_array, as_labels, kind_of
from lnas.data.transforms import Transform, as_floats, flattened, own_randomness, seed_all, without_augmentation

_BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def adapt(datamodule: pl.LightningDataModule, task: TaskSetting = "auto") -> Data:
    """Its loaders must be plain `DataLoader`s over map-style datasets of (image tensor, label)."""
    if isinstance(datamodule, Data):
        return datamodule
    if not is_datamodule(datamodule):
        raise InputError(f"{type(datamodule).__name__} is not a LightningDataModule.")
    return Adapted(datamodule, task)


def is_datamodule(source: Any) -> bool:
    """By name, since `lightning.pytorch` has a class of its own, and need not be installed."""
    return any(parent.__name__ == "LightningDataModule" for parent in type(source).__mro__)


class Adapted(ImageData):
    def __init__(self, source: Any, task: TaskSetting = "auto") -> None:
        super().__init__(batch_size=0, image_size=None, seed=0, flip=False, shift=0)
        del self.batch_size  # Uncovers the property: only the user's loader knows it.
        self.source = source
        self.chosen_kind = task

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        loader = self._loaders["train"]
        return loader.batch_size or (not self.legacy and getattr(loader.batch_sampler, "batch_size", None)) or 64

    @cached_property
    def transform(self) -> Transform | None:
        """How the images that give the reported score are made from pictures. It reads only a few of them."""
        name = next(name for name in ("test", "val", "train") if name in self._loaders)
        return datasets.find_transform(self._evaluated(name), self._rows(name))

    def load(self) -> Parts:
        splits = {name: self._scan(name) for name in self._loaders}
        raw = splits["train"]
        targets = self._targets(raw)
        for name, split in splits.items():
            if split.pixels.shape != raw.pixels.shape:
                raise InputError(f"The {name} images are shaped {split.pixels.shape}, not {raw.pixels.shape}.")
            if name != "train" and not self.legacy and targets.kind == "single_label":
                split = self._renumbered(name, split, raw)
            splits[name] = replace(split, labels=targets.encode(split.labels, f"The {name} dataset"))
        train = splits["train"]
        if isinstance(self._loaders["train"].sampler, loading.WeightedRandomSampler):
            self.warn("lnas orders the training images itself, so the sampler's weights only tell which ones to use.")
        if self.transform and self.transform.kept == "nowhere" and train.files is not None and any(train.files):
            self.warn(
                "How the data module makes a tensor from a file could not be traced, so lnas.predict will refuse this "
                "model, and the exports take the dataset's own tensors. Put each step into the dataset's `transform`."
            )
        return Parts.of(targets, train, splits.get("val"), splits.get("test"), self._preprocessing(train.pixels))

    def _preprocessing(self, items: Any) -> Preprocessing:
        return Preprocessing(
            shape=items.shape, transform=self.transform, tensor_type=items.type, tensor_range=items.range
        )

    def _training_steps(self) -> list[str]:
        """By their `repr` without addresses, since a transform with a generator of its own never repeats an image."""
        transforms = datasets.transforms_of(self._loaders["train"].dataset, int(self._rows("train")[0]))
        return [re.sub(r"0x[0-9a-fA-F]+", "", repr(step)) for transform in transforms for step in flattened(transform)]

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        indices = np.linspace(0, len(train) - 1, min(len(train), 256)).astype(int)
        images = train.batch(indices, CPU)[0].numpy()
        mean, std = images.mean((0, 2, 3), np.float64), images.std((0, 2, 3), np.float64)
        return tuple(mean.round(6).tolist()), tuple(np.where(std > 1e-3, std, 1).round(6).tolist())

    @cached_property
    def _loaders(self) -> dict[str, loading.DataLoader]:
        if not _is_overridden("train_dataloader", self.source):
            raise InputError(f"{type(self.source).__name__} has no train_dataloader.")
        if not self.legacy and (hooks := [hook for hook in _BATCH_HOOKS if _is_overridden(hook, self.source)]):
            raise InputError(f"lnas does not call {hooks[0]}. Move that work into the dataset's transform.")
        loaders: dict[str, Any] = {}
        with FileLock(Path(tempfile.gettempdir(), f"lnas-{getpass.getuser()}-prepare-data.lock")):
            self.source.prepare_data()
        for stage, names in (("fit", ("train", "val")), ("test", ("test",))):
            if hooks := [name for name in names if _is_overridden(f"{name}_dataloader", self.source)]:
                with own_randomness():
                    seed_all(self.seed)  # An unseeded `random_split` must give every rank and every resume one split.
                    self.source.setup(stage)
                    loaders |= {name: getattr(self.source, f"{name}_dataloader")() for name in hooks}
        loaders = {name: loader for name, loader in loaders.items() if loader is not None}
        for name, loader in loaders.items():
            if not isinstance(loader, loading.DataLoader) or isinstance(loader.dataset, loading.IterableDataset):
                raise InputError(f"{name}_dataloader must return one DataLoader over a map-style dataset.")
            if loader.collate_fn is not loading.default_collate:
                raise InputError(f"{name}_dataloader has its own collate_fn. Move that work into the dataset.")
        return loaders

    def _rows(self, name: str) -> np.ndarray:
        """The items that the loader can draw."""
        loader: Any = self._loaders[name]
        sampler, rows = loader.sampler, range(len(loader.dataset))
        if self.legacy:
            return np.sort(np.asarray(getattr(sampler, "indices", rows), np.int64))
        sampler = getattr(loader.batch_sampler, "sampler", loader.batch_sampler)
        if isinstance(sampler, loading.WeightedRandomSampler):
            drawn = np.flatnonzero(sampler.weights.numpy())
        elif isinstance(sampler, loading.RandomSampler | loading.DistributedSampler):
            drawn = np.asarray(rows)
        else:
            drawn = np.asarray(sampler.indices if hasattr(sampler, "indices") else _draws(sampler, len(rows)), np.int64)
        if not len(drawn):
            raise InputError(f"The {name} dataset is empty.")
        return np.unique(drawn)

    def _evaluated(self, name: str) -> Any:
        """The dataset without augmentation. Training images borrow the transform of the user's evaluation images."""
        dataset = self._loaders[name].dataset
        if self.legacy:
            return dataset
        row, lender = (
            int(self._rows(name)[0]),
            next((other for other in ("val", "test") if other in self._loaders), None),
        )
        lent = None
        if name == "train" and lender:
            lent = datasets.with_transform_of(dataset, row, self._evaluated(lender), int(self._rows(lender)[0]))
        return datasets.with_transforms(dataset, without_augmentation) if lent is None else lent

    def _scan(self, name: str) -> ImageSplit:
        """One pass, for the copies, the fingerprint and the labels, which stay as the dataset gives them."""
        pixels, rows = _Items(self._loaders[name].dataset, self._evaluated(name)), self._rows(name)
        labels, keys, files, small, ends = [], [], [], [], []
        with own_randomness():
            first = datasets.item(pixels.augmented, int(rows[0]), 0)[0]
            image, _ = _checked(f"Item {rows[0]} of the {name} dataset", first, ())
            pixels.shape, pixels.type = image.shape, "uint8" if image.dtype == np.uint8 else "float"
            for piece in pieces(len(rows), pixels.shape):
                images = []
                for row in rows[piece].tolist():
                    item, path = datasets.item(pixels.evaluated, row, row)
                    image, label = _checked(f"Item {row} of the {name} dataset", item, pixels.shape)
                    images.append(image)
                    labels.append(label)
                    files.append(path or "")
                keys.append(content_keys(images))
                floats = np.stack([as_floats(image) for image in images])
                small.append(thumbnails(floats))
                ends += [floats.min((0, 2, 3)), floats.max((0, 2, 3))]
        groups = [datasets.attribute(pixels.evaluated, row, "groups") for row in rows.tolist()]
        split = ImageSplit(
            pixels,
            rows,
            as_labels(labels, f"The {name} dataset's label", len(labels)),
            np.concatenate(keys),
            groups=np.array(["" if group is None else str(group) for group in groups], object)
            if {*groups} != {None}
            else None,
            # Items that mostly share their files are tiles or frames, not copies.
            files=np.array(files, object) if 2 * len(set(files)) >= len(files) else None,
            thumbnails=np.concatenate(small),
        )
        black, white = np.min(ends, 0), np.max(ends, 0)
        pixels.range = float(black.min()), float(white.max())
        if black.min() >= 0 and white.max() <= 1:
            return split
        if self.legacy:
            return _Unjittered(**vars(split))
        levels = tuple(black.tolist()), tuple(np.where(white > black, white, black + 1).tolist())
        return replace(split, augmentation=Augmentation(levels=levels))

    def _targets(self, train: ImageSplit) -> Targets:
        labels, dataset, title = train.labels, self._loaders["train"].dataset, "The train dataset's label"
        listed = self._listed_classes() or (datasets.listed_classes(dataset) if self.legacy else ())
        names, task = listed or datasets.all_class_names(dataset), self.chosen_kind
        if task == "auto" and labels.ndim == 1 and labels.dtype.kind == "f":
            # The type is the user's choice. Only 0.0 and 1.0 are classes, as a binary loss wants them.
            task = "single_label" if np.isin(labels, (0, 1)).all() else "regression"
        elif task == "auto":
            task = "single_label" if labels.ndim == 1 and len(names) > 1 else kind_of(labels, title)
        if task != "single_label" or labels.ndim == 2:
            return Targets.of(labels, task, title, names if len(names) == labels[0].size else ())
        values = np.unique(labels).tolist()
        if labels.dtype.kind not in "biu":
            return Targets.of(labels, task, title)
        if listed and 0 <= values[0] <= values[-1] < len(listed):
            return Targets(task, tuple(printable(str(name)) for name in listed), tuple(range(len(listed))))
        known = {} if self.legacy else self._names("train", train)
        if len(names) == len(values) and len(known) < len(values) and values[-1] >= len(names):
            return Targets.of(labels, task, title, names)  # Codes such as 101 and 205, which index nothing.
        return Targets(task, tuple(known.get(value, str(int(value))) for value in values), tuple(values))

    def _listed_classes(self) -> Sequence[Any]:
        return datasets.listed_classes(self.source)

    def _names(self, name: str, split: ImageSplit) -> dict[int, str]:
        """Of the labels whose items all have one class name, which no other label has."""
        dataset = self._loaders[name].dataset
        items = zip(split.rows.tolist(), split.labels.tolist(), strict=True)
        pairs = {(label, datasets.class_name(dataset, row, label)) for row, label in items}
        labels, names = Counter(label for label, _ in pairs), Counter(title for _, title in pairs)
        clear = [(label, title) for label, title in pairs if title is not None and labels[label] == names[title] == 1]
        return {label: printable(str(title)) for label, title in clear}

    def _renumbered(self, name: str, split: ImageSplit, train: ImageSplit) -> ImageSplit:
        """ImageFolder numbers the folders that it finds, so a class that a split lacks shifts all later ones."""
        if train.labels.ndim == 2 or split.labels.ndim == 2:
            return split
        own, known = self._names(name, split), self._names("train", train)
        if any(len(names) < len(np.unique(part.labels)) for names, part in ((own, split), (known, train))):
            return split
        numbers = {title: label for label, title in known.items()}
        if unknown := sorted(set(own.values()) - set(numbers)):
            if len(own) == len(known) and all(numbers.get(title, label) == label for label, title in own.items()):
                return split  # The same classes in other spellings.
            raise InputError(f"The {name} dataset has classes that the train dataset lacks: {listing(unknown)}.")
        return replace(split, labels=np.array([numbers[own[label]] for label in split.labels.tolist()], np.int64))


class FromDataset(Adapted):
    """One map-style dataset of (image, label), from which the other splits are carved.

    An image is a tensor, an array in any layout or a PIL picture.
    """

    def __init__(self, dataset: Any, *, task: TaskSetting = "auto", batch_size: int = 64, seed: int = 0) -> None:
        super().__init__(dataset, task)
        self.batch_size, self.seed = batch_size, seed

    @cached_property
    def transform(self) -> Transform | None:
        dataset = self._loaders["train"].dataset
        if isinstance(dataset, Pictures) and not datasets.transforms_of(dataset.dataset, 0):
            with own_randomness():
                _, path = datasets.item(dataset, 0, 0)
            if path is None:  # There is nothing to trace: its pictures are the originals.
                return Transform.stored(flattened(dataset.transform), dataset.mode)
        return datasets.find_transform(self._evaluated("train"), self._rows("train"))

    def load(self) -> Parts:
        return with_test(super().load(), self.seed)

    @cached_property
    def _loaders(self) -> dict[str, loading.DataLoader]:
        return {"train": loading.DataLoader(with_planar_images(self.source, self.largest_side), self.batch_size)}

    def _preprocessing(self, items: Any) -> Preprocessing:
        preprocessing = super()._preprocessing(items)
        if isinstance(self._loaders["train"].dataset, Pictures):
            return replace(preprocessing, tensor_type=None)  # type: ignore[type-var]
        return preprocessing

    def _listed_classes(self) -> Sequence[Any]:
        """A dataset may list classes that it has no images of, so each item is asked for its own."""
        return ()


class _Items:
    """Pixels that come through the user's transforms."""

    streaming = False  # Transforms draw from the global generators, which a second thread would share with dropout.

    def __init__(self, augmented: Any, evaluated: Any) -> None:
        self.augmented, self.evaluated = augmented, evaluated
        self.shape: tuple[int, ...] = ()
        self.type = "float"
        self.range = (0.0, 1.0)

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        # A user's own random steps cannot be turned off. Seeded by its row, an evaluated image is always the same.
        dataset, seeds = (
            (self.evaluated, rows) if rng is None else (self.augmented, rng.integers(2**32, size=len(rows)))
        )
        images = []
        with own_randomness():
            for row, seed in zip(rows.tolist(), seeds.tolist(), strict=True):
                seed_all(seed)
                images.append(torch.as_tensor(dataset[row][0]).detach())
        batch = torch.stack(images).to(device)
        return batch if batch.dtype == torch.uint8 else batch.float()


class _Unjittered(ImageSplit):
    def augmented(self, cutout: float = 0.0, jitter: float = 0.0) -> ImageSplit:
        """Release 0.2 gave normalised images no colour jitter."""
        return super().augmented(cutout)


def _is_overridden(hook: str, source: Any) -> bool:
    """Lightning's own test knows only one of its two packages."""
    method = getattr(source, hook, None)
    return method is not None and not str(getattr(method, "__module__", "")).endswith("core.hooks")


def _draws(sampler: Any, count: int) -> list[int]:
    """A sampler may draw with replacement, or for ever. It is asked until a pass brings nothing new."""
    drawn: set[int] = set()
    with own_randomness():
        seed_all(0)
        while new := set(np.hstack([[], *islice(sampler, count)]).astype(int).tolist()) - drawn:
            drawn |= new
    return list(drawn)


def _checked(name: str, item: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, Any]:
    if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Tensor | np.ndarray)):
        raise InputError(f"{name} must be (image tensor, label). Add ToTensor to the transforms.")
    image, label = as_array(item[0]), as_array(item[1])
    if image.ndim != 3 or (shape and image.shape != shape):
        raise InputError(f"{name} is shaped {image.shape}, not {shape or '(channels, height, width)'}.")
    if not np.isfinite(image).all():
        raise InputError(f"{name} holds NaN or infinity.")
    if label.ndim > 1 and label.size > 1:
        raise InputError(f"{name} has a label shaped {label.shape}, which is neither one value nor a row of numbers.")
    return image, label.item() if label.size == 1 else label
