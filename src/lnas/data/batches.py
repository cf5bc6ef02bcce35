"""A split, and one rank's batches of it as a pure function of the seed and the epoch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lnas.core.errors import InputError

Batch = tuple[Any, Tensor]
"""(inputs, labels)"""

CPU = torch.device("cpu")
_ORDER, _AUGMENTATION = 1, 2


class Split(ABC):
    """A set of labelled items, read by the batch."""

    smallest_batch: ClassVar[int] = 2
    """The fewest items that a training step needs: BatchNorm has no statistics of one 1×1 feature map."""
    streaming: bool = False
    """Whether `batch` waits for files, and may run ahead in another thread."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, indices: np.ndarray, device: torch.device, rng: np.random.Generator | None = None) -> Batch:
        """The items at `indices`, augmented if and only if `rng` is given. All randomness comes from `rng`."""

    def augmented(self, cutout: float = 0.0, jitter: float = 0.0) -> "Split":
        """This split with cutout (a fraction of the side) and colour jitter on top of its own augmentation."""
        return self


class Batches:
    """A dataloader without worker processes or hidden random state. `batch_size` counts the items of all ranks.

    In training, all ranks take the same number of steps, and a ragged last batch is dropped unless it is the only one.
    In evaluation, the ranks together see each item once, so their numbers of batches may differ.
    """

    batch_sampler = None
    """Lightning looks for one on any validation loader that has a `sampler`."""

    def __init__(
        self,
        split: Split,
        batch_size: int,
        *,
        train: bool,
        seed: int = 0,
        device: torch.device = CPU,
        rank: int = 0,
        world: int = 1,
    ) -> None:
        if train and min(batch_size, len(split)) < split.smallest_batch:
            raise InputError(
                f"Training needs batches of at least {split.smallest_batch}, "
                f"but the batch size is {batch_size} and the split holds {len(split)}."
            )
        self.split = split
        self.batch_size = batch_size
        self.train = train
        self.seed = seed
        self.device = device
        self.rank = rank
        self.world = world
        self.epoch = 0

    @property
    def sampler(self) -> "Batches":
        """Lightning announces the epoch through `dataloader.sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        full, rest = divmod(len(self.split), self.batch_size)
        if self.train:
            return max(full, 1)
        return (full if self.rank < self.batch_size else 0) + (self.rank < rest)

    def __iter__(self) -> Iterator[Batch]:
        # A generator reads the epoch at the first `next`. Lightning calls `iter` before `set_epoch` when it resumes.
        epoch, steps = self.epoch, len(self)
        order = np.arange(len(self.split))
        if self.train:
            np.random.default_rng([_ORDER, self.seed, epoch]).shuffle(order)

        def load(step: int) -> Batch:
            indices = self._share(order[step * self.batch_size : (step + 1) * self.batch_size])
            rng = np.random.default_rng([_AUGMENTATION, self.seed, epoch, step, self.rank]) if self.train else None
            return self.split.batch(indices, self.device, rng)

        if not self.split.streaming or steps < 2:
            yield from map(load, range(steps))
            return
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(load, 0)
            for step in range(1, steps):
                ready, pending = pending, pool.submit(load, step)
                yield ready.result()
            yield pending.result()

    def _share(self, indices: np.ndarray) -> np.ndarray:
        if self.train and len(indices) < self.world * self.split.smallest_batch:
            # Too few to divide. The mean gradient of ranks that all take the whole batch is still that batch's.
            return indices
        return indices[self.rank :: self.world]
