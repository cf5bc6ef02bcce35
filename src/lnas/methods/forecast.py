"""An early estimate of how long the whole run will take, from timed steps."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from tqdm import tqdm

from lnas.core.errors import TooLargeError
from lnas.engine.executor import Executor
from lnas.methods.problem import Problem
from lnas.report.text import duration

PROBE_IMAGES, TIMED_STEPS = 32, 4


def announce(problem: Problem, search_seconds: float) -> None:
    retraining = 0.0
    if problem.settings.retrain.epochs:
        with suppress(TooLargeError):  # The search's own buffers may leave no room for the timed step.
            retraining = _retraining_seconds(problem)
    tqdm.write(
        f"Expect roughly {duration(search_seconds + retraining)} in all: {duration(search_seconds)} to search"
        + (f" and {duration(retraining)} to retrain, depending on the cell." if retraining else "."),
        sys.stderr,
    )


def _retraining_seconds(problem: Problem) -> float:
    """From a step of a random architecture at the deployed size."""
    recipe, sizer, device = problem.retraining, problem.sizer, problem.cluster.device
    train = problem.splits(recipe)[0]
    architecture = sizer.derive(np.random.default_rng(0).random(len(problem.space.candidates.edges)).tolist())
    gpus = [device] if device.type == "cuda" else []
    count = min(PROBE_IMAGES, len(train), recipe.batch_size or problem.data.batch_size)
    with isolate_rng(include_cuda=False), torch.random.fork_rng(gpus), torch.enable_grad():
        network = problem.space.network(architecture, sizer.task, sizer.size_for(architecture)).to(device)
        executor = Executor(network, problem.settings.compile)
        for _ in range(2):  # The first step also sets things up.
            started = time.perf_counter()
            loss = executor(train.batch(np.arange(count), device)[0])[0].sum()
            loss.backward()
            loss.item()
    images = len(train) * int(recipe.epochs) * problem.settings.shortlist.size
    return (time.perf_counter() - started) / count * images / problem.cluster.world_size


class Forecast(pl.Callback):
    """`extra` gives the search's other work, in images that cost as much as a weight step's."""

    def __init__(self, problem: Problem, extra: Callable[[int], float]) -> None:
        self.problem, self.extra = problem, extra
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
                announce(self.problem, min(self.seconds) / size * (images + self.extra(images)))
