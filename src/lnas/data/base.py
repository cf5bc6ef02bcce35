"""What every data set offers to a search: a task, its splits and a fingerprint."""

import hashlib
import inspect
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, dataclass_transform

import numpy as np
import pydantic
import pytorch_lightning as pl
import torch
from pydantic import BeforeValidator, Field
from pydantic_core import to_jsonable_python
from torch import Tensor

from lnas.core.errors import InputError
from lnas.core.settings import STRICT
from lnas.core.task import Modality, Task
from lnas.data.batches import Batch as Batch
from lnas.data.batches import Batches, Split

READING = "2-"
"""An image data set's fingerprint begins with the version of the rules that read and split it."""

# The command line reads a folder named 2024 as a number.
AS_TEXT = BeforeValidator(lambda value: str(value) if type(value) is int else value)
Location = Annotated[Path | None, AS_TEXT]


@dataclass_transform(eq_default=False, field_specifiers=(Field,))
def configurable[T](cls: type[T]) -> type[T]:
    """A data set's fields become its constructor's arguments, which are checked, and its `settings`."""
    return pydantic.dataclasses.dataclass(cls, config=STRICT, eq=False, repr=False)  # type: ignore[return-value]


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

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__signature__ = None  # type: ignore[attr-defined]  # A `configurable` parent's would hide its own.

    def settings(self) -> dict[str, Any] | None:
        """Plain values from which `type(self)(**settings)` builds the same data set, in any folder. None if none do."""
        fields = getattr(self, "__pydantic_fields__", {})
        values = {field.alias or name: getattr(self, name) for name, field in fields.items()}
        if not values or values.keys() != inspect.signature(type(self)).parameters.keys():
            return None
        if values.get("path"):
            values["path"] = values["path"].expanduser().absolute()
        return dict(to_jsonable_python(values))

    def continue_from(self, fingerprint: str | None) -> None:
        """Before loading: keep to the splits of the run that stored this fingerprint."""
        self.legacy = fingerprint is not None and not fingerprint.startswith(READING)

    def up_to(self, side: int | None) -> Self:
        """The same data, with images shrunk only beyond this side where the user has set no size. None is the usual."""
        return self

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
    return (tensor.pin_memory() if torch.device(device).type == "cuda" else tensor).to(device, non_blocking=True)
