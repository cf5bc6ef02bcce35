"""A user's callbacks and loggers, which follow a run through its stages."""

import copy
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import DeviceStatsMonitor, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, Logger

from lnas.core.errors import InputError

Loggers = Logger | Sequence[Logger] | Callable[..., Logger] | bool | None
"""Loggers for the whole run, or a function of `save_dir`, `name` and `version` that makes one for each stage.

True stands for `CSVLogger`.
"""


class Watchers:
    def __init__(
        self, callbacks: Sequence[pl.Callback] | None = None, logger: Loggers = None, settings: Any = None
    ) -> None:
        self.callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
        self.settings = settings
        self.make_logger = CSVLogger if logger is True else logger if callable(logger) else None
        self.shared_loggers: list[Any] = []
        if logger and self.make_logger is None:
            self.shared_loggers = list(logger) if isinstance(logger, Sequence) else [logger]
        for given, kind in ((self.callbacks, pl.Callback), (self.shared_loggers, Logger)):
            if wrong := [type(each) for each in given if not isinstance(each, kind)]:
                raise InputError(
                    f"{wrong[0].__module__}.{wrong[0].__name__} is no {kind.__name__} of pytorch_lightning."
                )
        self._first_states = [copy.deepcopy(callback.state_dict()) for callback in self.callbacks]

    def check(self, folder: Path) -> None:
        try:
            loggers = self.loggers(folder, "search")
        except ModuleNotFoundError as error:
            raise InputError(f"The logger needs a package that is not installed: {error}") from error
        for callback in self.callbacks:
            if isinstance(callback, LearningRateMonitor | DeviceStatsMonitor) and not loggers:
                raise InputError(f"{type(callback).__name__} needs a `logger`.")

    def fresh_callbacks(self, stage: str) -> list[pl.Callback]:
        """The user's own objects, in their first state: a supernet's best score means nothing to the retraining."""
        for callback, state in zip(self.callbacks, self._first_states, strict=True):
            if state:
                # ModelCheckpoint would keep its state because its folder has been resolved since.
                callback.load_state_dict({key: copy.deepcopy(item) for key, item in state.items() if key != "dirpath"})
        return [
            _for_the_supernet(callback) if stage == "search" and isinstance(callback, ModelCheckpoint) else callback
            for callback in self.callbacks
        ]

    def loggers(self, folder: Path, stage: str) -> list[Logger]:
        if self.make_logger is None:
            return self.shared_loggers
        # CSVLogger deletes the log that it finds, so a resumed stage begins another.
        versions = (f"{stage}.{part}" if part > 1 else stage for part in count(1))
        version = next(name for name in versions if not (folder / "logs" / name / "metrics.csv").exists())
        return [self.make_logger(save_dir=str(folder), name="logs", version=version)]


def _for_the_supernet(checkpoint: ModelCheckpoint) -> ModelCheckpoint:
    """A copy that leaves the user's file names to the model."""
    own = copy.copy(checkpoint)
    own.filename = f"search-{checkpoint.filename or '{epoch}-{step}'}"
    own.CHECKPOINT_NAME_LAST = f"search-{checkpoint.CHECKPOINT_NAME_LAST}"
    return own
