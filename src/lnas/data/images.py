"""What all image data sets share: splits, normalisation and the fingerprint."""

import copy
import logging
import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self

import numpy as np
import torch
from pydantic import Field

from lnas.core.settings import Count, Natural
from lnas.core.task import Task
from lnas.data.base import READING, Data, configurable, digest
from lnas.data.batches import CPU
from lnas.data.files import printable
from lnas.data.leaks import Scope, separate
from lnas.data.pixels import pieces
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts
from lnas.data.stratify import (
    require_per_class,
    require_variety,
    stratify,
    stratify_groups,
    stratify_labels,
    stratify_numbers,
)
from lnas.data.survey import LARGEST_SIDE
from lnas.data.targets import TaskSetting

log = logging.getLogger(__name__)

BatchSize = Annotated[int, Field(ge=2)]
Side = Annotated[int, Field(ge=4, le=1024)]
ImageSize = Side | tuple[Side, Side] | None
"""The side of a square, or (height, width)."""
Shift = Annotated[float, Field(ge=0, le=0.5)]

TEST_FRACTION = 0.2
_HOLDOUT, _TEST = 1, 2
_STRATIFY = {"single_label": stratify_groups, "multi_label": stratify_labels, "regression": stratify_numbers}


class ImageData(Data):
    """A subclass supplies `load`."""

    modality = "images"
    copies: ClassVar[Scope] = "everywhere"
    """Where copies are looked for. A benchmark keeps its published test split whole, so that scores compare."""
    drop_copies = True
    """Whether a given validation or test split loses the images that an earlier split has."""
    chosen_kind: TaskSetting = "auto"
    """The setting `data.task`."""
    largest_side = LARGEST_SIDE
    seen: np.ndarray | None = None
    """The keys of the images that a model to be fine-tuned has trained on, which can no longer validate or test it."""

    def __init__(self, batch_size: int, image_size: ImageSize, seed: int, flip: bool, shift: float) -> None:
        super().__init__(batch_size, seed)
        self.image_size = image_size
        self.flip = flip
        self.shift = shift

    def continue_from(self, fingerprint: str | None) -> None:
        super().continue_from(fingerprint)
        # A run that took its labels for classes goes on doing so, whatever `auto` would make of them now.
        if fingerprint and self.chosen_kind == "auto" and not fingerprint.endswith(("multi_label", "regression")):
            self.chosen_kind = "single_label"

    def up_to(self, side: int | None) -> Self:
        if self.image_size is not None or (side or LARGEST_SIDE) == self.largest_side:
            return self
        return self._unloaded(largest_side=side or LARGEST_SIDE)

    def for_model(self, shape: tuple[int, int, int], seen: np.ndarray | None) -> Self:
        """The same data for fine-tuning a model, in its shape wherever the user has set none."""
        fields = getattr(self, "__pydantic_fields__", {})
        wanted = {"image_size": shape[1:], "channels": shape[0]}
        unset = {name: value for name, value in wanted.items() if name in fields and getattr(self, name) is None}
        return self._unloaded(seen=seen, **unset)

    def _unloaded(self, **changes: object) -> Self:
        data = copy.copy(self)
        for name in vars(self).keys() - {"batch_size"}:
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(data, name)
        vars(data).update(changes, warnings=[])
        return data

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
        needed = 1 + carves + (parts.valid is None)
        if parts.kind == "single_label":
            require_per_class(train.labels, train.groups, parts.classes, needed)
        else:
            require_variety(train.labels, train.groups, parts.classes, needed)
        if carves:
            stays, held = self._split(parts, TEST_FRACTION, 1, [_TEST, parts.test_seed or 0])
            parts = parts._replace(train=stays, test=held)
        if parts.test and self.seen is not None and (known := np.isin(parts.test.keys, self.seen).sum()):
            self.warn(f"{known:,} of the {len(parts.test):,} test images are left out: the model has trained on them.")
        return parts

    @cached_property
    def task(self) -> Task:
        parts = self._parts
        mean, std = self.normalisation(parts.train)
        target_mean, target_std = _target_statistics(parts)
        return Task(parts.train.pixels.shape, parts.classes, mean, std, parts.kind, target_mean, target_std)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        parts = self._parts
        channels, height, width = parts.train.pixels.shape
        given = parts.preprocessing or Preprocessing(shape=(channels, height, width))
        return replace(  # type: ignore[type-var]
            given,
            classes=parts.classes,
            kind=parts.kind,
            label_values=parts.label_values,
            exports_scale=not self.legacy,
        )

    @property
    def test(self) -> ImageSplit | None:
        return self._unseen(self._parts.test)

    def holdout(self, fraction: float, subsample: float = 1.0) -> tuple[ImageSplit, ImageSplit | None]:
        valid = self._parts.valid
        train, held = self._split(self._parts, fraction if valid is None else 0, subsample, [_HOLDOUT, self.seed])
        valid = held if len(held) else valid
        return self._configured(train), self._unseen(valid)

    def fingerprint(self) -> str:
        parts = self._parts
        splits = (parts.train, parts.valid, parts.test)
        content = [None if split is None else digest(split.keys, split.labels) for split in splits]
        known = digest(_TaskAsHashed(self.task), content, self.batch_size, self.seed, self.flip, float(self.shift))
        if self.legacy:
            return known
        known = digest(known, parts.train.groups, *self._training_steps())
        return READING + known + ("" if parts.kind == "single_label" else f"-{parts.kind}")

    def _training_steps(self) -> list[str]:
        """Any augmentation beyond `flip` and `shift`, as text."""
        return []

    def _split(
        self, parts: Parts, fraction: float, subsample: float, seeds: list[int]
    ) -> tuple[ImageSplit, ImageSplit]:
        """Of the training images: those that stay, and those held out."""
        split = parts.train
        assert split.groups is not None
        divide = stratify if self.legacy else _STRATIFY[parts.kind]
        stays, held = divide(split.labels, split.groups, fraction, subsample, np.random.default_rng(seeds))
        return split.subset(stays), split.subset(held)

    def _unseen(self, held: ImageSplit | None) -> ImageSplit | None:
        if held is not None and self.seen is not None:
            held = held.subset(np.flatnonzero(~np.isin(held.keys, self.seen))) or None
        return None if held is None else self._configured(held)

    def _configured(self, split: ImageSplit) -> ImageSplit:
        augmentation = replace(split.augmentation, flip=self.flip, shift=self.shift, fill=self.task.mean)
        return replace(split, augmentation=augmentation)


@configurable
class BuiltInImages(ImageData):
    """The settings that all of lnas's own image data sets have. A subclass adds fields, or changes a default."""

    _: KW_ONLY
    batch_size: BatchSize = 64
    image_size: ImageSize = None
    """A side, or (height, width). None keeps the shape, and shrinks large images."""
    seed: Natural = 0
    """Of the splits."""
    flip: bool = False
    """Whether training mirrors images, which would change the label of a digit or a letter."""
    shift: Shift = 0.125
    """How far training moves an image, as a share of its side."""

    def __post_init__(self) -> None:
        ImageData.__init__(self, self.batch_size, self.image_size, self.seed, self.flip, self.shift)


@configurable
class UserImages(BuiltInImages):
    """The further settings for a user's own images, of which nothing is known beforehand."""

    _: KW_ONLY
    channels: Count | None = None
    """None keeps the images' own bands."""
    drop_copies: bool = True
    chosen_kind: TaskSetting = Field(default="auto", alias="task", kw_only=True)
    """`single_label`, `multi_label` or `regression`. `auto` follows the labels."""


class _TaskAsHashed:
    """Stored runs hold a hash of this text, so it must not follow `Task` when that gains a field."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __repr__(self) -> str:
        task = self.task
        return f"Task(shape={task.shape}, classes={task.classes}, mean={task.mean}, std={task.std}, multilabel=False)"


def _target_statistics(parts: Parts) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each output's mean and, for regression, its deviation. Exact sums make them the same on every machine."""

    def rounded(values: Iterable[float]) -> tuple[float, ...]:
        return tuple(float(f"{value:.9g}") for value in values)

    labels = parts.train.labels
    if parts.kind == "single_label":
        return rounded(np.bincount(labels, minlength=len(parts.classes)) / len(labels)), ()
    if parts.kind == "multi_label":
        return rounded(np.count_nonzero(labels, axis=0) / len(labels)), ()
    columns = labels.T.astype(np.float64)
    means = [math.fsum(column) / len(column) for column in columns]
    variances = [math.fsum((column - mean) ** 2) / len(column) for column, mean in zip(columns, means, strict=True)]
    # The only images that differed may have gone to the test split.
    return rounded(means), rounded(math.sqrt(variance) or 1.0 for variance in variances)


def with_test(parts: Parts, seed: int) -> Parts:
    """Have a test split carved from the training images, unless there is one."""
    return parts._replace(test_seed=seed)
