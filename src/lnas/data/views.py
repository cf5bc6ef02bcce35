"""Cheaper views of a split."""

import numpy as np
import torch
from torch.nn import functional as F

from lnas.data.batches import Batch, Split


class Sample(Split):
    """At most `count` random items of a split."""

    def __init__(self, split: Split, count: int) -> None:
        self.split, self.indices = split, np.random.default_rng(0).permutation(len(split))[:count]
        self.streaming = split.streaming

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, indices: np.ndarray, device: torch.device, rng: np.random.Generator | None = None) -> Batch:
        return self.split.batch(self.indices[indices], device, rng)


class Shrunk(Split):
    """A split's images, averaged down to `sides` after their augmentation."""

    def __init__(self, split: Split, sides: tuple[int, int]) -> None:
        self.split, self.sides, self.streaming = split, sides, split.streaming

    def __len__(self) -> int:
        return len(self.split)

    def batch(self, indices: np.ndarray, device: torch.device, rng: np.random.Generator | None = None) -> Batch:
        images, labels = self.split.batch(indices, device, rng)
        return F.adaptive_avg_pool2d(images, self.sides), labels

    def augmented(self, cutout: float = 0.0, jitter: float = 0.0) -> Split:
        return Shrunk(self.split.augmented(cutout, jitter), self.sides)
