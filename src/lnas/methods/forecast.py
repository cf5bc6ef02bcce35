"""How long a run's parts will take, from timed steps."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.seed import isolate_rng
from tqdm import tqdm

from lnas.core.errors import TooLargeError
from lnas.data.base import Split
from lnas.engine.executor import Executor
from lnas.methods.problem import Problem
from lnas.nn.network import Network
from lnas.nn.supernet import Supernet
from lnas.report.text import duration
from lnas.training.recipe import Recipe
from lnas.training.shapley import Shapley

PROBE_IMAGES, TIMED_STEPS, ENOUGH_SECONDS = 64, 4, 1.0
FORWARD = 0.4
"""The time of an evaluation, as a share of a training step's."""
TRAINER_SECONDS = 0.002
"""What Lightning adds to a step."""
CHECKPOINT_STEPS, FINISHING_SECONDS = 2, 15.0
"""What a supernet's checkpoint takes, in its weight steps, and then the exports and the report."""


def image_seconds(problem: Problem, network: Network, train: Split, recipe: Recipe) -> float:
    """Of training this network, for each image, with its reading and augmentation. The weights are spoilt."""
    device, rng = problem.cluster.device, np.random.default_rng(0)
    count = min(PROBE_IMAGES, len(train), recipe.batch_size or problem.data.batch_size)
    executor = Executor(network.to(device), problem.settings.compile)
    optimizer = recipe.build_optimizer(network.parameters())

    def step() -> None:
        loss = executor(train.batch(np.arange(count), device, rng)[0])[0].square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    with _unnoticed(device), torch.enable_grad():
        return (_seconds(step) + TRAINER_SECONDS) / count / problem.cluster.world_size


def coalition_seconds(problem: Problem, supernet: Supernet, shapley: Shapley) -> float:
    """Of scoring one coalition on one permutation's images."""
    device, valid = problem.cluster.device, problem.proxy.valid
    executor = Executor(supernet.to(device).network, problem.settings.compile)
    order, present = iter(np.random.default_rng(0).permutation(len(supernet.players))), np.ones(len(supernet.players))
    with _unnoticed(device), executor.scoring(supernet.gates(), supernet.owners, False) as coalitions:
        logits = coalitions(valid.batch(np.arange(min(shapley.batch_size, len(valid))), device)[0])

        def remove() -> None:
            present[next(order, 0)] = 0
            logits(present).sum().item()

        return _seconds(remove) / problem.cluster.world_size


def _seconds(work: Callable[[], None]) -> float:
    """The mean of a few calls, after one that sets things up."""
    work()
    started, calls = time.perf_counter(), 0
    while calls < TIMED_STEPS and time.perf_counter() < started + ENOUGH_SECONDS:
        work()
        calls += 1
    return (time.perf_counter() - started) / calls


@contextmanager
def _unnoticed(device: torch.device) -> Iterator[None]:
    with isolate_rng(include_cuda=False), torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def announce(problem: Problem, search_seconds: float) -> None:
    if problem.clock:
        return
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
    recipe, sizer = problem.retraining, problem.sizer
    (train, valid), architecture = problem.splits(recipe), sizer.typical()
    with _unnoticed(problem.cluster.device):
        network = problem.space.network(architecture, sizer.task, sizer.size_for(architecture))
    trainings = (problem.settings.shortlist.size + bool(problem.stock)) * len(problem.settings.budget.points)
    images = (len(train) + FORWARD * len(valid or ())) * int(recipe.epochs) * trainings
    return image_seconds(problem, network, train, recipe) * images + FINISHING_SECONDS * bool(problem.exports)


class Forecast(pl.Callback):
    """`extra` gives the search's other work, in images that cost as much as a weight step's."""

    def __init__(self, problem: Problem, extra: Callable[[int], float]) -> None:
        self.problem, self.extra = problem, extra
        self.seconds: list[float] = []

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if len(self.seconds) <= TIMED_STEPS:
            self.seconds.append(time.perf_counter() - self.started)
            if len(self.seconds) > TIMED_STEPS:
                self._announce(trainer, module.epochs - trainer.current_epoch)

    def _announce(self, trainer: pl.Trainer, epochs: int) -> None:
        batches: Any = trainer.train_dataloader
        watched: Any = trainer.val_dataloaders
        size = min(batches.batch_size, len(batches.split))
        images = epochs * int(trainer.num_training_batches) * size
        between = epochs * (CHECKPOINT_STEPS * size + FORWARD * len(watched.split if watched else ()))
        step = statistics.median(self.seconds[1:])  # The first sets things up.
        announce(self.problem, step / size * (images + between + self.extra(images)))
