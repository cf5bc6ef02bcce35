"""What all image data sets share: splits, normalisation and the fingerprint."""

import logging
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field

from lnas.core.task import Task
from lnas.data.base import READING, Data, digest
from lnas.data.batches import CPU
from lnas.data.files import printable
from lnas.data.leaks import Scope, separate
from lnas.data.pixels import pieces
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts
from lnas.data.stratify import require_per_class, stratify, stratify_groups

log = logging.getLogger(__name__)

BatchSize = Annotated[int, Field(ge=2)]
Side = Annotated[int, Field(ge=4, le=1024)]
ImageSize = Side | tuple[Side, Side] | None
"""The side of a square, or (height, width)."""
Shift = Annotated[float, Field(ge=0, le=0.5)]

TEST_FRACTION = 0.2
_HOLDOUT, _TEST = 1, 2


class ImageData(Data):
    """A subclass supplies `load`."""

    modality = "images"
    copies: ClassVar[Scope] = "everywhere"
    """Where copies are looked for. A benchmark keeps its published test split whole, so that scores compare."""
    drop_copies = True
    """Whether a given validation or test split loses the images that an earlier split has."""

    def __init__(self, batch_size: int, image_size: ImageSize, seed: int, flip: bool, shift: float) -> None:
        super().__init__(batch_size, seed)
        self.image_size = image_size
        self.flip = flip
        self.shift = shift

    @abstractmethod
    def load(self) -> Parts:
        """Read and check the files. Called once."""

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Each channel's mean and standard deviation over the training images."""
        rows = train.rows
        counts = np.zeros((train.pixels.shape[0], 256))
        # Histograms are exact, so that every machine and thread count finds the same numbers.
        for piece in pieces(len(rows), train.pixels.shape):
            for channel, values in enumerate(train.pixels.read(rows[piece], CPU, None).unbind(1)):
                counts[channel] += torch.bincount(values.flatten(), minlength=256).numpy()
        levels, shares = np.arange(256) / 255, counts / counts.sum(1, keepdims=True)
        mean = (shares * levels).sum(1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
        return tuple(mean.round(6).tolist()), tuple(np.where(std > 1e-3, std, 1).round(6).tolist())

    def warn(self, *messages: str) -> None:
        for message in map(printable, messages):
            log.warning(message)
            self.warnings.append(message)

    @cached_property
    def _parts(self) -> Parts:
        parts, scope = self.load(), self.copies
        if self.legacy:
            scope = "nowhere" if parts.test_seed is None else "equal pixels"
        parts, warnings = separate(parts, scope, self.drop_copies)
        self.warn(*warnings)
        train, carves = parts.train, parts.test is None and parts.test_seed is not None
        assert train.groups is not None
        require_per_class(train.labels, train.groups, parts.classes, 1 + carves + (parts.valid is None))
        if carves:
            stays, held = self._split(train, TEST_FRACTION, 1, [_TEST, parts.test_seed or 0])
            parts = parts._replace(train=stays, test=held)
        return parts

    @cached_property
    def task(self) -> Task:
        train = self._parts.train
        return Task(train.pixels.shape, self._parts.classes, *self.normalisation(train))

    @cached_property
    def preprocessing(self) -> Preprocessing:
        parts = self._parts
        channels, height, width = parts.train.pixels.shape
        given = parts.preprocessing or Preprocessing(shape=(channels, height, width))
        return replace(given, classes=parts.classes, exports_scale=not self.legacy)  # type: ignore[type-var]

    @property
    def test(self) -> ImageSplit | None:
        return None if self._parts.test is None else self._configured(self._parts.test)

    def holdout(self, fraction: float, subsample: float = 1.0) -> tuple[ImageSplit, ImageSplit | None]:
        valid = self._parts.valid
        train, held = self._split(self._parts.train, fraction if valid is None else 0, subsample, [_HOLDOUT, self.seed])
        valid = held if len(held) else valid
        return self._configured(train), None if valid is None else self._configured(valid)

    def fingerprint(self) -> str:
        parts = self._parts
        splits = (parts.train, parts.valid, parts.test)
        content = [None if split is None else digest(split.keys, split.labels) for split in splits]
        known = digest(self.task, content, self.batch_size, self.seed, self.flip, float(self.shift))
        return known if self.legacy else READING + digest(known, parts.train.groups)

    def _split(
        self, split: ImageSplit, fraction: float, subsample: float, seeds: list[int]
    ) -> tuple[ImageSplit, ImageSplit]:
        assert split.groups is not None
        divide = stratify if self.legacy else stratify_groups
        stays, held = divide(split.labels, split.groups, fraction, subsample, np.random.default_rng(seeds))
        return split.subset(stays), split.subset(held)

    def _configured(self, split: ImageSplit) -> ImageSplit:
        augmentation = replace(split.augmentation, flip=self.flip, shift=self.shift, fill=self.task.mean)
        return replace(split, augmentation=augmentation)


def with_test(parts: Parts, seed: int) -> Parts:
    """Have a test split carved from the training images, unless there is one."""
    return parts._replace(test_seed=seed)
