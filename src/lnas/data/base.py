"""What every data set offers to a search: a task, its splits and a fingerprint."""

import hashlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pytorch_lightning as pl
import torch
from pydantic import BeforeValidator
from torch import Tensor

from lnas.core.errors import InputError
from lnas.core.task import Modality, Task
from lnas.data.batches import Batches

Batch = tuple[Any, Tensor]
"""(inputs, labels)"""

READING = "2-"
"""An image data set's fingerprint begins with the version of the rules that read and split it."""

# The command line reads a folder named 2024 as a number.
AS_TEXT = BeforeValidator(lambda value: str(value) if type(value) is int else value)
Location = Annotated[Path | None, AS_TEXT]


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


class Data(pl.LightningDataModule, ABC):
    """A data set. Its constructor reads no file; the first use of `task` loads and checks everything."""

    modality: ClassVar[Modality]
    legacy = False
    """Whether files are read and split as release 0.2 did, for a run that it began."""

    def __init__(self, batch_size: int, seed: int = 0) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.seed = seed
        self.warnings: list[str] = []
        """What loading has found that bears on the result."""

    def continue_from(self, fingerprint: str | None) -> None:
        """Before loading: keep to the splits of the run that stored this fingerprint."""
        self.legacy = fingerprint is not None and not fingerprint.startswith(READING)

    @property
    @abstractmethod
    def task(self) -> Task: ...

    @property
    @abstractmethod
    def test(self) -> Split | None: ...

    @abstractmethod
    def holdout(self, fraction: float, subsample: float = 1.0) -> tuple[Split, Split | None]:
        """(train, valid): `subsample` of each class of the training set, of which `fraction` is held out.

        A data set with a validation split of its own holds nothing out. Without one, `fraction=0` gives no valid.
        """

    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the content and the loading settings. Moving the files does not change it."""

    def train_dataloader(self) -> Batches:
        return self._batches(self.holdout(0.5)[0], train=True)

    def val_dataloader(self) -> Batches:
        return self._batches(self.holdout(0.5)[1], train=False)

    def test_dataloader(self) -> Batches:
        return self._batches(self.test, train=False)

    def _batches(self, split: Split | None, train: bool) -> Batches:
        if split is None:
            raise InputError("This data set has no test split.")
        if self.trainer is None:
            return Batches(split, self.batch_size, train=train, seed=self.seed)
        device, rank, world = self.trainer.strategy.root_device, self.trainer.global_rank, self.trainer.world_size
        return Batches(split, self.batch_size, train=train, seed=self.seed, device=device, rank=rank, world=world)


def digest(*parts: object) -> str:
    """A hash of arrays by their content, and of anything else by its `repr`."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(repr((part.shape, part.dtype.str)).encode())
            state.update(part.tobytes())
        else:
            state.update(repr(part).encode())
    return state.hexdigest()[:32]


def existing(path: Path | None, expected: str) -> Path:
    """`data.path`, which should be what `expected` describes."""
    if path is None:
        raise InputError(f"Set data.path to {expected}.")
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"data.path={path} does not exist. It should be {expected}.")
    return path


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy to `device` without waiting for the work queued on it, which takes pinned memory."""
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    if torch.device(device).type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
