"""Images and labels in arrays: a caller's own, or those of an .npz file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image
from pydantic import Field

from lnas.core.errors import InputError
from lnas.core.settings import Count
from lnas.data.base import configurable
from lnas.data.depth import Depth
from lnas.data.files import bands_last, plain_values
from lnas.data.images import ImageSize, UserImages, with_test
from lnas.data.pixels import pieces, planar, require_room
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts, sides
from lnas.data.survey import within
from lnas.data.targets import Targets, TaskSetting, as_array, as_labels, column_names, in_order


class Source(Protocol):
    """An array that is read along its first axis."""

    key: str
    """What an error calls it."""
    shape: tuple[int, ...]
    dtype: np.dtype

    def pieces(self) -> Iterator[np.ndarray]: ...


class InMemory:
    """An array, a tensor, or a list of them or of pictures."""

    def __init__(self, images: Any, key: str) -> None:
        if isinstance(images, list | tuple):
            images = [plain_values(image) if isinstance(image, Image.Image) else image for image in images]
        try:
            self.values = as_array(images)
        except ValueError as error:
            raise InputError(f"The {key} differ in shape. Scale them to one size, or give a folder.") from error
        self.key, self.shape, self.dtype = key, self.values.shape, self.values.dtype

    def pieces(self) -> Iterator[np.ndarray]:
        return (self.values[piece] for piece in pieces(len(self.values), self.shape[1:]))


class Labelled(NamedTuple):
    images: Source
    labels: Any
    groups: Any = None


@configurable
class Arrays(UserImages):
    """Images shaped (N, H, W), (N, H, W, C) or (N, C, H, W), with a label or a row of numbers for each.

    Arrays, tensors and lists are all read as the same arrays in an .npz file would be.
    """

    images: Any
    labels: Any
    valid: tuple[Any, Any] | None = Field(default=None, kw_only=True)
    """(images, labels). Without it, training images are held out."""
    given_test: tuple[Any, Any] | None = Field(default=None, kw_only=True, alias="test")
    """(images, labels). Without it, a fifth of the images is set aside."""
    groups: Any = Field(default=None, kw_only=True)
    """A value for each training image. Images with equal values stay in one split."""
    classes: Any = Field(default=None, kw_only=True)
    """The name of each output."""

    def __post_init__(self) -> None:
        super().__post_init__()
        columns = column_names(self.labels)
        if self.classes is None:
            self.classes = columns
        # Tensors leave their device and their graph now, so that the data set can be sent to other processes.
        self._splits = {"train": Labelled(InMemory(self.images, "images"), _detached(self.labels), self.groups)}
        for name, pair in (("val", self.valid), ("test", self.given_test)):
            if pair is not None:
                labels = _detached(in_order(pair[1], columns or ()))
                self._splits[name] = Labelled(InMemory(pair[0], f"{name}_images"), labels)
        self.images = self.labels = self.valid = self.given_test = None

    def settings(self) -> None:
        return None

    def load(self) -> Parts:
        names = () if self.classes is None else list(self.classes)
        reading = Reading(self.image_size, self.channels, self.chosen_kind, self.legacy, self.largest_side, names)
        return with_test(reading.parts(self._splits), self.seed)


@dataclass(frozen=True)
class Reading:
    """How arrays become splits."""

    size: ImageSize
    channels: Count | None
    task: TaskSetting
    legacy: bool
    largest: int | None = None
    """Without `size`, images keep theirs unless they have more pixels than a square of this side."""
    names: Sequence[Any] = ()

    def parts(self, given: dict[str, Labelled]) -> Parts:
        """From "train" and, where they exist, "val" and "test"."""
        images = {name: Images(split.images, self.channels) for name, split in given.items()}
        train = images["train"]
        for other in images.values():
            if other.shape != train.shape:
                raise InputError(f"{other.key} are shaped {other.shape}, but {train.key} {train.shape}.")
        labels = {name: as_labels(split.labels, f"{name}_labels", images[name].count) for name, split in given.items()}
        targets = Targets.of(labels["train"], self.task, "train_labels", self.names)
        labels = {name: targets.encode(own, f"{name}_labels") for name, own in labels.items()}
        preprocessing = self._preprocessing(train)
        splits = {
            name: ImageSplit.in_memory(
                own.planar(preprocessing, strict=name != "train" and not self.legacy),
                labels[name],
                _groups(given[name].groups, f"{name}_groups", own.count),
            )
            for name, own in images.items()
        }
        return Parts.of(targets, splits["train"], splits.get("val"), splits.get("test"), preprocessing)

    def _preprocessing(self, train: "Images") -> Preprocessing:
        (height, width, bands), size = train.shape, self.size
        if size is None and self.largest and max(height, width) > self.largest:
            size = self.largest if self.legacy else within(height, width, 1, self.largest)
        channels = self.channels or (3 if self.legacy and bands == 4 else bands)
        if channels != bands and (channels not in (1, 3) or bands > 4):
            raise InputError(f"data.channels={channels} cannot be made from {bands} bands.")
        shape = (channels, *sides(size or (height, width)))
        require_room(train.count, shape)  # Before the pass that finds the range.
        if self.legacy:
            depth = Depth.legacy(train)
        elif train.source.dtype == np.uint8 and any(piece.max() > 1 for piece in train):
            depth = Depth()
        else:
            parts = train if channels == bands else (piece[..., None] for piece in train)
            depth = Depth.of(parts, len(pieces(train.count, train.shape)))
        return Preprocessing(shape=shape, depth=depth)


class Images:
    """A source of images in any layout. Iterating gives pieces shaped (n, H, W, B)."""

    def __init__(self, source: Source, channels: int | None) -> None:
        if len(source.shape) not in (3, 4) or 0 in source.shape or source.dtype.kind not in "buif":
            raise InputError(
                f"{source.key} is {source.dtype} shaped {source.shape}. "
                "Expected numbers shaped (N, H, W), (N, H, W, C) or (N, C, H, W)."
            )
        self.source, self.channels, self.key, self.count = source, channels, source.key, source.shape[0]
        self.shape = self._bands_last(np.broadcast_to(0, source.shape)).shape[1:]

    def __iter__(self) -> Iterator[np.ndarray]:
        start = 0
        for piece in self.source.pieces():
            if piece.dtype.kind == "f" and not np.isfinite(piece).all():
                first = start + np.argwhere(~np.isfinite(piece))[0, 0]
                raise InputError(f"{self.key} holds NaN or infinity, first in image {first}.")
            yield self._bands_last(piece)
            start += len(piece)

    def planar(self, preprocessing: Preprocessing, strict: bool) -> np.ndarray:
        """uint8 shaped (N, C, H, W). A caller's array that already is so is shared."""
        depth = preprocessing.depth or Depth()
        if isinstance(self.source, InMemory) and self.source.dtype == np.uint8 and depth == Depth():
            view = np.moveaxis(self._bands_last(self.source.values), 3, 1)
            # PyTorch warns of an array that it could not write to.
            if view.shape[1:] == preprocessing.shape and view.flags.c_contiguous and view.flags.writeable:
                return view
        return planar(self._as_bytes(depth, strict), self.count, preprocessing)

    def _as_bytes(self, depth: Depth, strict: bool) -> Iterator[np.ndarray]:
        for piece in self:
            try:
                yield depth.to_bytes(piece, strict)
            except ValueError as error:
                raise InputError(f"{self.key} is not on the scale of train_images: {error}.") from error

    def _bands_last(self, images: np.ndarray) -> np.ndarray:
        return images[..., None] if images.ndim == 3 else bands_last(images, self.channels)


def _detached(labels: Any) -> Any:
    if isinstance(labels, list | tuple):
        return [_detached(label) for label in labels]
    return as_array(labels) if hasattr(labels, "detach") else labels


def _groups(given: Any, title: str, count: int) -> np.ndarray | None:
    if given is None:
        return None
    groups = as_array(given)
    if groups.shape not in ((count,), (count, 1)):
        raise InputError(f"{title} is shaped {groups.shape}. Expected one group per image: ({count},).")
    return groups.reshape(count).astype(object)
