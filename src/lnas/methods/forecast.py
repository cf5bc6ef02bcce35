"""An early estimate of how long the whole run will take, from timed steps."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.seed import isolate_rng

from lnas.core.errors import TooLargeError
from lnas.engine.executor import Executor
from lnas.methods.context import Run
from lnas.methods.retraining import recipe_of
from lnas.report.text import duration

log = logging.getLogger(__name__)
PROBE_IMAGES, TIMED_STEPS = 32, 4


def announce(run: Run, search_seconds: float) -> None:
    retraining = 0.0
    if run.settings.retrain.epochs:
        with suppress(TooLargeError):  # The search's own buffers may leave no room for the timed step.
            retraining = _retraining_seconds(run)
    log.info(
        f"Expect roughly {duration(search_seconds + retraining)} in all: {duration(search_seconds)} to search"
        + (f" and {duration(retraining)} to retrain, depending on the cell." if retraining else ".")
    )


def _retraining_seconds(run: Run) -> float:
    """From a step of a random architecture at the deployed size."""
    recipe, sizer, device = recipe_of(run), run.sizer(run.data.task), run.cluster.device
    train = run.splits(recipe, "retrain", False)[0]
    architecture = sizer.derive(np.random.default_rng(0).random(len(run.space.candidates.edges)).tolist())
    gpus = [device] if device.type == "cuda" else []
    count = min(PROBE_IMAGES, len(train), recipe.batch_size or run.data.batch_size)
    with isolate_rng(include_cuda=False), torch.random.fork_rng(gpus), torch.enable_grad():
        network = run.space.network(architecture, sizer.task, sizer.size_for(architecture)).to(device)
        executor = Executor(network, run.settings.compile)
        for _ in range(2):  # The first step also sets things up.
            started = time.perf_counter()
            loss = executor(train.batch(np.arange(count), device)[0])[0].sum()
            loss.backward()
            loss.item()
    images = len(train) * int(recipe.epochs) * run.settings.shortlist.size
    return (time.perf_counter() - started) / count * images / run.cluster.world


class Forecast(pl.Callback):
    """`extra` gives the search's other work, in images that cost as much as a weight step's."""

    def __init__(self, run: Run, extra: Callable[[int], float]) -> None:
        self.run, self.extra = run, extra
        self.seconds: list[float] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if len(self.seconds) < TIMED_STEPS:
            self.seconds.append(time.perf_counter() - self.started)
            if len(self.seconds) == TIMED_STEPS:
                batches: Any = trainer.train_dataloader
                size = min(batches.batch_size, len(batches.split))
                images = (module.epochs - trainer.current_epoch) * int(trainer.num_training_batches) * size
                announce(self.run, min(self.seconds) / size * (images + self.extra(images)))
