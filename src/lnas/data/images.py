"""What all image data sets share: splits, normalisation and the fingerprint."""

import logging
from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field

from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.data.augmentation import Augmentation
from lnas.data.base import Batch, Data, Split, digest, send
from lnas.data.batches import CPU
from lnas.data.pixels import Memory, Pixels, content_keys, planar
from lnas.data.stratify import require_per_class, stratify

log = logging.getLogger(__name__)

BatchSize = Annotated[int, Field(ge=2)]
Side = Annotated[int, Field(ge=4, le=1024)]
Shift = Annotated[float, Field(ge=0, le=0.5)]

TEST_FRACTION = 0.2
STREAMED_SAMPLE = 2048
"""How many images give the normalisation of a data set that is not in memory."""
_HOLDOUT, _TEST = 1, 2


@dataclass(frozen=True, eq=False)
class ImageSplit(Split):
    pixels: Pixels
    rows: np.ndarray
    """Each image's position in `pixels`, which the parts of a split share."""
    labels: np.ndarray
    keys: np.ndarray
    """Equal for copies of an image."""
    augmentation: Augmentation = field(default_factory=Augmentation)

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray, side: int | None) -> "ImageSplit":
        """From uint8 images shaped (N, H, W, C)."""
        images = planar(images, side)
        return cls(Memory(images), np.arange(len(images)), np.asarray(labels, np.int64), content_keys(images))

    @property
    def streaming(self) -> bool:  # type: ignore[override]
        return self.pixels.streaming

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, indices: np.ndarray, device: torch.device, rng: np.random.Generator | None = None) -> Batch:
        images = self.pixels.read(self.rows[indices], device, rng)
        if images.dtype == torch.uint8:
            images = images.float().div_(255)
        return images if rng is None else self.augmentation(images, rng), send(self.labels[indices], device)

    def augmented(self, cutout: float = 0.0, jitter: float = 0.0) -> "ImageSplit":
        return replace(self, augmentation=replace(self.augmentation, cutout=cutout, jitter=jitter))

    def subset(self, indices: np.ndarray) -> "ImageSplit":
        return replace(self, rows=self.rows[indices], labels=self.labels[indices], keys=self.keys[indices])


class Parts(NamedTuple):
    classes: tuple[str, ...]
    train: ImageSplit
    valid: ImageSplit | None = None
    test: ImageSplit | None = None


class ImageData(Data):
    """A subclass supplies `load`."""

    modality = "images"

    def __init__(self, batch_size: int, image_size: int | None, seed: int, flip: bool, shift: float) -> None:
        super().__init__(batch_size, seed)
        self.image_size = image_size
        self.flip = flip
        self.shift = shift

    @abstractmethod
    def load(self) -> Parts:
        """Read and check the files. Called once."""

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and standard deviation over the training images."""
        step = -(-len(train) // STREAMED_SAMPLE) if train.streaming else 1
        rows = train.rows[::step]
        counts = np.zeros((train.pixels.shape[0], 256))
        # Histograms are exact, so that every machine and thread count finds the same numbers.
        for start in range(0, len(rows), 256):
            for channel, values in enumerate(train.pixels.read(rows[start : start + 256], CPU, None).unbind(1)):
                counts[channel] += torch.bincount(values.flatten(), minlength=256).numpy()
        levels, shares = np.arange(256) / 255, counts / counts.sum(1, keepdims=True)
        mean = (shares * levels).sum(1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        return tuple(mean.round(6).tolist()), tuple(np.where(std > 1e-3, std, 1).round(6).tolist())

    @cached_property
    def _parts(self) -> Parts:
        parts = self.load()
        require_per_class(parts.train.labels, parts.train.keys, parts.classes, 2 if parts.valid is None else 1)
        return parts

    @cached_property
    def task(self) -> Task:
        train = self._parts.train
        return Task(train.pixels.shape, self._parts.classes, *self.normalisation(train))

    @property
    def test(self) -> ImageSplit | None:
        return None if self._parts.test is None else self._configured(self._parts.test)

    def holdout(self, fraction: float, subsample: float = 1.0) -> tuple[ImageSplit, ImageSplit | None]:
        train, valid = self._parts.train, self._parts.valid
        rng = np.random.default_rng([_HOLDOUT, self.seed])
        stays, held = stratify(train.labels, train.keys, fraction if valid is None else 0, subsample, rng)
        if len(held):
            valid = train.subset(held)
        return self._configured(train.subset(stays)), None if valid is None else self._configured(valid)

    def fingerprint(self) -> str:
        content = [None if split is None else digest(split.keys, split.labels) for split in self._parts[1:]]
        return digest(self.task, content, self.batch_size, self.seed, self.flip, float(self.shift))

    def _configured(self, split: ImageSplit) -> ImageSplit:
        return replace(split, augmentation=Augmentation(self.flip, self.shift, fill=self.task.mean))


def with_test(parts: Parts, seed: int) -> Parts:
    """Carve a test split from the training images, unless there is one."""
    if parts.test is not None:
        return parts
    train = parts.train
    require_per_class(train.labels, train.keys, parts.classes, 3 if parts.valid is None else 2)
    stays, held = stratify(train.labels, train.keys, TEST_FRACTION, 1, np.random.default_rng([_TEST, seed]))
    return parts._replace(train=train.subset(stays), test=train.subset(held))


def without_leaks(parts: Parts) -> Parts:
    """Keep an image only in the first of train, valid and test that has it, so that test never alters the others."""
    seen = parts.train.keys
    later: list[ImageSplit | None] = []
    for name, split in (("validation", parts.valid), ("test", parts.test)):
        if split is not None:
            leaked = np.isin(split.keys, seen)
            if leaked.all():
                raise InputError(f"Every {name} image is a copy of one in an earlier split. Remove the {name} split.")
            if leaked.any():
                log.warning(f"Left out {leaked.sum()} of {len(split)} {name} images: copies of an earlier split's.")
            split = split.subset(np.flatnonzero(~leaked))
            seen = np.concatenate([seen, split.keys])
        later.append(split)
    return Parts(parts.classes, parts.train, *later)
