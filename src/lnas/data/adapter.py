"""A user's own image LightningDataModule as a `Data`."""

import getpass
import logging
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from filelock import FileLock
from pytorch_lightning.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from lnas.core.errors import InputError
from lnas.data.base import Data
from lnas.data.batches import CPU
from lnas.data.images import ImageData, ImageSplit, Parts
from lnas.data.pixels import content_keys

log = logging.getLogger(__name__)


def adapt(datamodule: pl.LightningDataModule) -> Data:
    """Its loaders must be plain `DataLoader`s over map-style datasets of (image tensor, class number)."""
    if isinstance(datamodule, Data):
        return datamodule
    if not isinstance(datamodule, pl.LightningDataModule):
        raise InputError(f"{type(datamodule).__name__} is not a pytorch_lightning.LightningDataModule.")
    return _Adapted(datamodule)


class _Adapted(ImageData):
    def __init__(self, source: pl.LightningDataModule) -> None:
        super().__init__(batch_size=0, image_size=None, seed=0, flip=False, shift=0)
        del self.batch_size  # Uncovers the property: only the user's loader knows it.
        self.source = source

    @cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        return self._loaders["train"].batch_size or 64

    @cached_property
    def _loaders(self) -> dict[str, DataLoader]:
        if not is_overridden("train_dataloader", self.source):
            raise InputError(f"{type(self.source).__name__} has no train_dataloader.")
        loaders: dict[str, Any] = {}
        with FileLock(Path(tempfile.gettempdir(), f"lnas-{getpass.getuser()}-prepare-data.lock")):
            self.source.prepare_data()
        for stage, names in (("fit", ("train", "val")), ("test", ("test",))):
            if hooks := [name for name in names if is_overridden(f"{name}_dataloader", self.source)]:
                with _own_randomness():
                    _seed(self.seed)  # An unseeded `random_split` must give every rank and every resume one split.
                    self.source.setup(stage)
                    loaders |= {name: getattr(self.source, f"{name}_dataloader")() for name in hooks}
        loaders = {name: loader for name, loader in loaders.items() if loader is not None}
        for name, loader in loaders.items():
            if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
                raise InputError(f"{name}_dataloader must return one DataLoader over a map-style dataset.")
            if loader.collate_fn is not default_collate:
                raise InputError(f"{name}_dataloader has its own collate_fn. Move that work into the dataset.")
        return loaders

    def load(self) -> Parts:
        splits = {name: _scan(name, loader) for name, loader in self._loaders.items()}
        train = splits["train"]
        owners = (self.source, self._loaders["train"].dataset)
        names = next((owner.classes for owner in owners if hasattr(owner, "classes")), None)  # type: ignore[union-attr]
        classes = tuple(map(str, names if isinstance(names, Sequence) else range(train.labels.max() + 1)))
        for name, split in splits.items():
            if split.pixels.shape != train.pixels.shape:
                raise InputError(f"The {name} images are shaped {split.pixels.shape}, not {train.pixels.shape}.")
            if split.labels.min() < 0 or split.labels.max() >= len(classes):
                raise InputError(f"The {name} labels must be class numbers from 0 to {len(classes) - 1}.")
        return Parts(classes, train, splits.get("val"), splits.get("test"))

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        indices = np.linspace(0, len(train) - 1, min(len(train), 256)).astype(int)
        images = train.batch(indices, CPU)[0].numpy()
        mean, std = images.mean((0, 2, 3), np.float64), images.std((0, 2, 3), np.float64)
        return tuple(mean.round(6).tolist()), tuple(np.where(std > 1e-3, std, 1).round(6).tolist())


class _Items:
    """Pixels that come through the user's transforms."""

    streaming = False  # Transforms draw from the global generators, which a second thread would share with dropout.

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.shape: tuple[int, ...] = ()

    def item(self, row: int, seed: int) -> Any:
        _seed(seed)
        return self.dataset[row]

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        # Random transforms cannot be turned off. Seeded by its row, an evaluated image is at least always the same.
        seeds = rows if rng is None else rng.integers(2**32, size=len(rows))
        with _own_randomness():
            images = [torch.as_tensor(self.item(*job)[0]) for job in zip(rows.tolist(), seeds.tolist(), strict=True)]
        batch = torch.stack(images).to(device)
        return batch if batch.dtype == torch.uint8 else batch.float()


class _Normalised(ImageSplit):
    def augmented(self, cutout: float = 0.0, jitter: float = 0.0) -> ImageSplit:
        """Colour jitter clips to 0..1, which would destroy images that the user has normalised."""
        return super().augmented(cutout)


def _scan(name: str, loader: DataLoader) -> ImageSplit:
    """One pass, for the labels and the fingerprint. A sampler over a subset limits the split to that subset."""
    pixels = _Items(loader.dataset)
    rows = np.sort(np.asarray(getattr(loader.sampler, "indices", range(len(pixels.dataset))), np.int64))
    if not len(rows):
        raise InputError(f"The {name} dataset is empty.")
    labels, keys, unit = np.empty(len(rows), np.int64), np.empty(len(rows), np.uint64), True
    with _own_randomness():
        for position, row in enumerate(rows.tolist()):
            image, labels[position] = _checked(f"Item {row} of the {name} dataset", pixels.item(row, row), pixels.shape)
            pixels.shape, keys[position] = image.shape, content_keys([image])[0]
            unit = unit and (image.dtype == np.uint8 or 0 <= image.min() <= image.max() <= 1)
    if not unit and name == "train":
        log.warning("The images are not within 0 to 1, so the exported model expects the same transforms before it.")
    return (ImageSplit if unit else _Normalised)(pixels, rows, labels, keys)


def _checked(name: str, item: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, int]:
    if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Tensor | np.ndarray)):
        raise InputError(f"{name} must be (image tensor, class number). Add ToTensor to the transforms.")
    image, label = np.asarray(item[0]), np.asarray(item[1])
    if image.ndim != 3 or (shape and image.shape != shape):
        raise InputError(f"{name} is shaped {image.shape}, not {shape or '(channels, height, width)'}.")
    if not np.isfinite(image).all():
        raise InputError(f"{name} holds NaN or infinity.")
    if label.size != 1 or label.dtype.kind not in "biu":
        raise InputError(f"{name} has the label {item[1]!r}, which is not one class number.")
    return image, int(label.item())


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def _own_randomness() -> Iterator[None]:
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)
