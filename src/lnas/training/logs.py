"""Keeps Lightning's routine notices out of a run, which builds a Trainer for every stage and every candidate."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

_CHOSEN_ALREADY = (
    "GPU available but not used",
    "You defined a `validation_step` but have no `val_dataloader`",
    "The number of training batches .* is smaller than the logging interval",
    "It is recommended to use `self.log.*sync_dist",
    r"Found \d+ module\(s\) in eval mode",  # Frozen layers are.
    "The `srun` command is available",
    "`broadcast_buffers` is deprecated",  # PyTorch 2.11 lacks its successor.
    r".*isinstance\(treespec, LeafSpec\)",
)
"""Advice on what lnas has chosen on purpose. Every other warning reaches the user."""


@contextmanager
def without_notices() -> Iterator[None]:
    names = ("pytorch_lightning.utilities.rank_zero", "lightning_fabric.utilities", "pytorch_lightning.accelerators")
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    try:
        for logger in levels:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            for message in _CHOSEN_ALREADY:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
