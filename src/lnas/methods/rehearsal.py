"""Builds each kind of network before anything trains, and refuses one that would fail or would not fit in memory."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any

import numpy as np
import torch

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, TooLargeError
from lnas.core.memory import amount
from lnas.core.task import Task
from lnas.data.base import Split
from lnas.engine import memory
from lnas.engine.executor import Executor
from lnas.methods.problem import Problem
from lnas.nn.network import Network
from lnas.nn.supernet import Supernet
from lnas.spaces.base import Size
from lnas.training.recipe import Recipe
from lnas.training.shapley import Shapley

PROBE_EXAMPLES = 2
USABLE = 0.9
"""The share of the free memory that a training step may take. Validation and checkpoints need the rest."""
EAGER_SCORING = 0.25
"""Eager scoring keeps the outputs of some layers' operations, where a training step keeps all that is inside them."""


def supernet(problem: Problem, scoring: Shapley | None) -> None:
    if "search" not in problem.store.begun:
        task, train = problem.proxy.task, problem.proxy.train
        built = _built(problem, "space", lambda: problem.space.supernet(task))
        beside = _scoring(problem, built, scoring) if scoring and problem.data.modality == "images" else 0
        _rehearse(problem, built.network, train, problem.settings.search, "search", problem.cluster.world_size, beside)


def candidate(problem: Problem) -> None:
    if "search" not in problem.store.begun:
        (task, train, *_), space, recipe = problem.proxy, problem.space, problem.settings.search
        cell = problem.sizer.typical() if space.is_sized else space.derive(_heaviness(problem, task))
        network = _built(problem, "space", lambda: space.network(cell, task, space.size, recipe.auxiliary_weight > 0))
        _rehearse(problem, network, train, recipe, "search", ranks=1)


def retraining(problem: Problem, architecture: Architecture | None = None) -> None:
    """Without an architecture, of the heaviest that the search might choose."""
    if "retrain" in problem.store.begun:
        return
    space, task, recipe, sizer = problem.space, problem.task, problem.retraining, problem.sizer
    is_oversized = any(own > usual for own, usual in zip(sizer.size, space.largest, strict=True))
    if not (recipe.epochs or is_oversized or space.custom):
        return
    if architecture is None:
        heaviness = _heaviness(problem, task)
    if is_oversized:  # A budget is met by shrinking from this size, so it is built in any case.
        _built(problem, "retrain", lambda: space.network(architecture or space.derive(heaviness), task, sizer.size))
    if recipe.epochs:
        cell = architecture or sizer.derive(heaviness)
        size = sizer.size_for(cell)
        network = _built(problem, "retrain", lambda: space.network(cell, task, size, recipe.auxiliary_weight > 0))
        _rehearse(problem, network, problem.splits(recipe)[0], recipe, "retrain", problem.cluster.world_size)


def _scoring(problem: Problem, supernet: Supernet, shapley: Shapley) -> int:
    """The memory that the scoring of coalitions holds on to while the supernet trains."""
    valid, device = problem.proxy.valid, problem.cluster.device
    batch, examples = min(shapley.batch_size, len(valid)), min(PROBE_EXAMPLES, len(valid))
    executor = Executor(supernet.network.to(device), problem.settings.compile)
    inputs = valid.batch(np.arange(examples), device)[0]
    with _blaming_custom(problem):
        held = executor.scoring_footprint(inputs, batch, supernet.owners, shapley.statistics == "batch")
        need = held or int(EAGER_SCORING * executor.footprint(inputs, examples, batch).total(batch))
    if need > (room := _room(problem, device)):
        raise TooLargeError(
            f"shapley.batch_size={shapley.batch_size}: scoring may need {amount(need)} of memory, and "
            f"{amount(room)} is free for it. Lower it, space.channels, space.cells or the images' size."
        )
    return held or 0


def _heaviness(problem: Problem, task: Task) -> list[float]:
    """The parameters of each candidate edge's operation. On the way, every custom operation takes a step."""
    space, weights = problem.space, defaultdict[str, float](float)
    if space.is_sized:  # Without a preference, its network fills the budget.
        return [0.0] * len(space.candidates.edges)
    size = Size(space.channels, space.smallest.cells) if space.custom else space.smallest
    network = _built(problem, "space", lambda: space.network(space.candidates, task, size))
    for edge, operation in zip(network.edges, network.operations, strict=True):
        weights[edge.operation] = max(weights[edge.operation], sum(each.numel() for each in operation.parameters()))
    if space.custom and space.modality == "images":
        images = torch.rand(PROBE_EXAMPLES, *task.shape)
        with _blaming_custom(problem):
            network(images).sum().backward()
            if problem.settings.compile is True:
                Executor(network, True).footprint(images, PROBE_EXAMPLES, PROBE_EXAMPLES)
    return [weights[edge.operation] for edge in space.candidates.edges]


def _built[Built: (Network, Supernet)](problem: Problem, section: str, build: Callable[[], Built]) -> Built:
    advice = f"Lower {section}.channels or {section}.cells."
    with _blaming_custom(problem), memory.weights_within(_room(problem, torch.device("cpu")), advice):
        return build()


def _rehearse(
    problem: Problem, network: Network, train: Split, recipe: Recipe, section: str, ranks: int, beside: int = 0
) -> None:
    """`beside` is memory that something else holds during the step."""
    device, size = problem.cluster.device, recipe.batch_size or problem.data.batch_size
    batch = ceil(min(size, len(train)) / ranks)
    # A graph's memory follows its nodes and edges, which a few examples would not show.
    examples = min(PROBE_EXAMPLES, len(train)) if problem.data.modality == "images" else batch
    inputs: Any = train.batch(np.arange(examples), device)[0]
    with _stepping(problem):
        footprint = Executor(network.to(device), problem.settings.compile).footprint(inputs, examples, batch)
    footprint = footprint._replace(fixed=footprint.fixed + beside)
    if (need := footprint.total(batch)) > (room := _room(problem, device)):
        sized, most = "space" if section == "search" else section, footprint.most(int(USABLE * room)) * ranks
        remedy = f"Set {section}.batch_size={most} or less, or lower" if most >= train.smallest_batch else "Lower"
        raise TooLargeError(
            f"{section if recipe.batch_size else 'data'}.batch_size={size}: a step of the "
            f"{'search' if section == 'search' else 'retraining'} may need {amount(need)} of memory, and "
            f"{amount(room)} is free for it. {remedy} {sized}.channels, {sized}.cells or the images' size."
        )


def _room(problem: Problem, device: torch.device) -> int:
    sharing = len(problem.cluster.devices) if device.type == "cpu" else 1
    return int(USABLE * memory.room_on(device)) // sharing


@contextmanager
def _stepping(problem: Problem) -> Iterator[None]:
    with (
        _blaming_custom(problem),
        torch.autocast(problem.cluster.device.type, enabled=not problem.settings.hardware.is_32_bit),
    ):
        yield


@contextmanager
def _blaming_custom(problem: Problem) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, InputError) or not problem.space.custom:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"space.custom ({', '.join(problem.space.custom)}) fails in a trial step, at "
            f"{place.filename}:{place.lineno}. {type(error).__name__}: {error}"
        ) from error
