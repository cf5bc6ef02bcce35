"""Builds each kind of network before anything trains, and refuses one that would fail or would not fit in memory."""

import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import ceil
from typing import Any, TypeVar

import numpy as np
import torch

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, TooLargeError
from lnas.core.memory import amount
from lnas.core.task import Task
from lnas.data.base import Split
from lnas.engine import memory
from lnas.engine.executor import Executor
from lnas.methods.context import Run
from lnas.methods.retraining import recipe_of
from lnas.nn.network import Network
from lnas.nn.supernet import Supernet
from lnas.spaces.base import Size
from lnas.spaces.budget import Sizer
from lnas.training.recipe import Recipe

Built = TypeVar("Built", Network, Supernet)

PROBE_EXAMPLES = 2
USABLE = 0.9
"""The share of the free memory that a training step may take. Validation and checkpoints need the rest."""
EAGER_SCORING = 0.25
"""Eager scoring keeps the outputs of some layers' operations, where a training step keeps all that is inside them."""


def supernet(run: Run, scores_coalitions: bool) -> None:
    if "search" not in run.rehearsed:
        task, train = run.proxy[:2]
        built = _built(run, "space", lambda: run.space.supernet(task))
        beside = _scoring(run, built) if scores_coalitions and run.data.modality == "images" else 0
        _rehearse(run, built.network, train, run.settings.search, "search", run.cluster.world, beside)


def candidate(run: Run) -> None:
    if "search" not in run.rehearsed:
        (task, train, *_), space, recipe = run.proxy, run.space, run.settings.search
        cell = space.derive(_heaviness(run, task))
        network = _built(run, "space", lambda: space.network(cell, task, space.size, recipe.auxiliary_weight > 0))
        _rehearse(run, network, train, recipe, "search", ranks=1)


def retraining(run: Run, sizer: Sizer, architecture: Architecture | None = None) -> None:
    """Without an architecture, of the heaviest that the search might choose."""
    if "retrain" in run.rehearsed:
        return
    space, task, recipe = run.space, sizer.task, recipe_of(run)
    is_oversized = any(own > usual for own, usual in zip(sizer.size, space.largest, strict=True))
    if not (recipe.epochs or is_oversized or space.custom):
        return
    if architecture is None:
        heaviness = _heaviness(run, task)
    if is_oversized:  # A budget is met by shrinking from this size, so it is built in any case.
        _built(run, "retrain", lambda: space.network(architecture or space.derive(heaviness), task, sizer.size))
    if recipe.epochs:
        cell = architecture or sizer.derive(heaviness)
        size = sizer.size_for(cell)
        network = _built(run, "retrain", lambda: space.network(cell, task, size, recipe.auxiliary_weight > 0))
        _rehearse(run, network, run.splits(recipe, "retrain", False)[0], recipe, "retrain", run.cluster.world)


def _scoring(run: Run, supernet: Supernet) -> int:
    """The memory that the scoring of coalitions holds on to while the supernet trains."""
    s, valid, device = run.settings.shapley, run.proxy.valid, run.cluster.device
    batch, examples = min(s.batch_size, len(valid)), min(PROBE_EXAMPLES, len(valid))
    executor, inputs = (
        Executor(supernet.network.to(device), run.settings.compile),
        valid.batch(np.arange(examples), device)[0],
    )
    with _stepping(run):
        held = executor.scoring_footprint(inputs, batch, supernet.owners, s.statistics == "batch")
        need = held or int(EAGER_SCORING * executor.footprint(inputs, examples, batch).total(batch))
    if need > (room := _room(run, device)):
        raise TooLargeError(
            f"shapley.batch_size={s.batch_size}: scoring may need {amount(need)} of memory, and {amount(room)} is free "
            "for it. Lower it, space.channels, space.cells or the images' size."
        )
    return held or 0


def _heaviness(run: Run, task: Task) -> list[float]:
    """The parameters of each candidate edge's operation. On the way, every custom operation takes a step."""
    space, weights = run.space, defaultdict[str, float](float)
    size = Size(space.channels, space.smallest.cells) if space.custom else space.smallest
    network = _built(run, "space", lambda: space.network(space.candidates, task, size))
    for edge, operation in zip(network.edges, network.operations, strict=True):
        weights[edge.operation] = max(weights[edge.operation], sum(each.numel() for each in operation.parameters()))
    if space.custom and space.modality == "images":
        images = torch.rand(PROBE_EXAMPLES, *task.shape)
        with _blaming_custom(run):
            network(images).sum().backward()
            if run.settings.compile is True:
                Executor(network, True).footprint(images, PROBE_EXAMPLES, PROBE_EXAMPLES)
    return [weights[edge.operation] for edge in space.candidates.edges]


def _built(run: Run, section: str, build: Callable[[], Built]) -> Built:
    advice = f"Lower {section}.channels or {section}.cells."
    with _blaming_custom(run), memory.weights_within(_room(run, torch.device("cpu")), advice):
        return build()


def _rehearse(
    run: Run, network: Network, train: Split, recipe: Recipe, section: str, ranks: int, beside: int = 0
) -> None:
    """`beside` is memory that something else holds during the step."""
    device, size = run.cluster.device, recipe.batch_size or run.data.batch_size
    batch = ceil(min(size, len(train)) / ranks)
    # A graph's memory follows its nodes and edges, which a few examples would not show.
    examples = min(PROBE_EXAMPLES, len(train)) if run.data.modality == "images" else batch
    inputs: Any = train.batch(np.arange(examples), device)[0]
    with _stepping(run):
        footprint = Executor(network.to(device), run.settings.compile).footprint(inputs, examples, batch)
    footprint = footprint._replace(fixed=footprint.fixed + beside)
    if (need := footprint.total(batch)) > (room := _room(run, device)):
        sized, most = "space" if section == "search" else section, footprint.most(int(USABLE * room)) * ranks
        remedy = f"Set {section}.batch_size={most} or less, or lower" if most >= train.smallest_batch else "Lower"
        raise TooLargeError(
            f"{section if recipe.batch_size else 'data'}.batch_size={size}: a step of the "
            f"{'search' if section == 'search' else 'retraining'} may need {amount(need)} of memory, and "
            f"{amount(room)} is free for it. {remedy} {sized}.channels, {sized}.cells or the images' size."
        )


def _room(run: Run, device: torch.device) -> int:
    sharing = len(run.cluster.devices) if device.type == "cpu" else 1
    return int(USABLE * memory.room_on(device)) // sharing


@contextmanager
def _stepping(run: Run) -> Iterator[None]:
    with _blaming_custom(run), torch.autocast(run.cluster.device.type, enabled=not run.settings.hardware.is_32_bit):
        yield


@contextmanager
def _blaming_custom(run: Run) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The user's code may raise anything.
        if isinstance(error, InputError) or not run.space.custom:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"space.custom ({', '.join(run.space.custom)}) fails in a trial step, at {place.filename}:{place.lineno}. "
            f"{type(error).__name__}: {error}"
        ) from error
