"""Labelled images, and what is known of where they come from."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from lnas.core.task import Kind
from lnas.data.augmentation import Augmentation
from lnas.data.base import send
from lnas.data.batches import Batch, Split
from lnas.data.pixels import Memory, Pixels, content_keys, planar
from lnas.data.preprocessing import Preprocessing
from lnas.data.targets import Label, Targets


@dataclass(frozen=True, eq=False)
class ImageSplit(Split):
    pixels: Pixels
    rows: np.ndarray
    """Each image's position in `pixels`, which the parts of a split share."""
    labels: np.ndarray
    """int64 class numbers shaped (N,), or else float32 shaped (N, outputs)."""
    keys: np.ndarray
    """Equal for images with the same pixels."""
    augmentation: Augmentation = field(default_factory=Augmentation)
    groups: np.ndarray | None = None
    """Equal for images that must stay in one split. An empty text is no group."""
    files: np.ndarray | None = None
    """Each image's path, or an empty text."""
    thumbnails: np.ndarray | None = None
    """Of `copies.thumbnails`, where the pixels are too slow to read twice."""

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray, size: int | tuple[int, int] | None) -> "ImageSplit":
        """From uint8 images shaped (N, H, W, C)."""
        count, height, width, channels = images.shape
        preprocessing = Preprocessing(shape=(channels, *sides(size or (height, width))))
        return cls.in_memory(planar(np.array_split(images, -(-count // 256)), count, preprocessing), labels)

    @classmethod
    def in_memory(cls, images: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None) -> "ImageSplit":
        """From uint8 images shaped (N, C, H, W)."""
        labels = np.asarray(labels, np.int64 if np.ndim(labels) == 1 else np.float32)
        return cls(Memory(images), np.arange(len(images)), labels, content_keys(images), groups=groups)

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
        each = {name: getattr(self, name) for name in ("rows", "labels", "keys", "groups", "files", "thumbnails")}
        return replace(self, **{name: values[indices] for name, values in each.items() if values is not None})


class Parts(NamedTuple):
    classes: tuple[str, ...]
    train: ImageSplit
    valid: ImageSplit | None = None
    test: ImageSplit | None = None
    preprocessing: Preprocessing | None = None
    """None scales a picture whole to the training images' shape."""
    test_seed: int | None = None
    """With a seed and no `test`, one is carved from the training images."""
    kind: Kind = "single_label"
    label_values: tuple[Label, ...] = ()
    """What stands for each class in the user's labels, if that is not its name."""

    @classmethod
    def of(
        cls,
        targets: Targets,
        train: ImageSplit,
        valid: ImageSplit | None,
        test: ImageSplit | None,
        preprocessing: Preprocessing,
    ) -> "Parts":
        return cls(targets.classes, train, valid, test, preprocessing, kind=targets.kind, label_values=targets.values)


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    """(height, width)"""
    return (size, size) if isinstance(size, int) else size
