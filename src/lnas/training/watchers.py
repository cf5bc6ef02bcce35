"""A user's callbacks and loggers, which follow a run through its stages."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from lnas.core.errors import InputError

Loggers = Logger | Sequence[Logger] | Callable[..., Logger] | None
"""Loggers for the whole run, or a function of `save_dir`, `name` and `version` that makes one for each stage."""


class Watchers:
    def __init__(
        self, callbacks: Sequence[pl.Callback] | None = None, logger: Loggers = None, settings: Any = None
    ) -> None:
        self.callbacks = list(callbacks) if isinstance(callbacks, Sequence) else [callbacks] if callbacks else []
        self.settings = settings
        self.make_logger = logger if callable(logger) else None
        self.shared_loggers: list[Logger] = []
        if logger and not callable(logger):
            self.shared_loggers = list(logger) if isinstance(logger, Sequence) else [logger]
        for given, kind in ((self.callbacks, pl.Callback), (self.shared_loggers, Logger)):
            if wrong := [type(each) for each in given if not isinstance(each, kind)]:
                raise InputError(
                    f"{wrong[0].__module__}.{wrong[0].__name__} is no {kind.__name__} of pytorch_lightning."
                )
        self._first_states = [copy.deepcopy(callback.state_dict()) for callback in self.callbacks]

    def check(self, folder: Path) -> None:
        try:
            self.loggers(folder, "search")
        except ModuleNotFoundError as error:
            raise InputError(f"The logger needs a package that is not installed: {error}") from error

    def fresh_callbacks(self) -> list[pl.Callback]:
        """The user's own objects, in their first state: a supernet's best score means nothing to the retraining."""
        for callback, state in zip(self.callbacks, self._first_states, strict=True):
            if state:
                # ModelCheckpoint would keep its state because its folder has been resolved since.
                callback.load_state_dict({key: copy.deepcopy(item) for key, item in state.items() if key != "dirpath"})
        return list(self.callbacks)

    def loggers(self, folder: Path, stage: str) -> list[Logger]:
        if self.make_logger is None:
            return self.shared_loggers
        return [self.make_logger(save_dir=str(folder), name="logs", version=stage)]
