"""Checking a supernet's choice by short training, at the depth that will be deployed.

A supernet shows what an operation adds to trained weights, and not what it does for training. Among all its skips and
pools no single one is missed, although a deep network of convolutions hardly trains without a residual path.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from lnas.core.architecture import Architecture
from lnas.core.findings import Trial
from lnas.core.records import Record, StoredArchitecture
from lnas.methods.problem import Problem
from lnas.training.progress import bar


class Screened(Record):
    """`screen.json`."""

    architecture: StoredArchitecture
    """The one that validated best."""
    candidates: list[Trial]


def screen(problem: Problem, chosen: Architecture, alpha: Sequence[float]) -> Screened:
    """Trains `chosen` and its rivals. Where an architecture says its size, those differ in what α cannot value."""
    space, sizer, settings = problem.space, problem.sizer, problem.settings.screen
    if cells := sizer.rivals(alpha)[: settings.size]:
        training = problem.training(settings.epochs, by_loss=True)
    else:
        cells = _nearest(problem, chosen, alpha)
        deep = replace(problem, space=replace(space, cells=sizer.size_for(chosen).cells))
        training = deep.training(settings.epochs)
    with bar("Screen", len(cells), shown=problem.shows_progress) as shown:
        trials = training(space.cheapened(cells), lambda _: shown.update())
    trials = [
        trial.updated(architecture=cell) for trial, cell in zip(trials, cells, strict=True) if not trial.is_skipped
    ]
    best = max(trials, key=lambda trial: -math.inf if trial.score is None else trial.score)  # A tie goes by α.
    return Screened(architecture=best.architecture, candidates=trials)


def _nearest(problem: Problem, chosen: Architecture, alpha: Sequence[float]) -> list[Architecture]:
    """One step away and no more. Short training flatters skips, so that a longer walk would collect them."""
    space = problem.space
    cells = {space.canonical(chosen): chosen}
    for rival in sorted(space.neighbours(chosen), key=lambda cell: -space.weight(cell, alpha)):
        if len(cells) < problem.settings.screen.size and problem.sizer.admits(rival):
            cells.setdefault(space.canonical(rival), rival)
    return list(cells.values())
