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
    """Trains `chosen` and its nearest rivals.

    It takes one step and no more. Short training flatters skips, so that a longer walk would collect them.
    """
    space, sizer, settings = problem.space, problem.sizer, problem.settings.screen
    cells = {space.canonical(chosen): chosen}
    for rival in sorted(space.neighbours(chosen), key=lambda cell: -space.weight(cell, alpha)):
        if len(cells) < settings.size and sizer.admits(rival):
            cells.setdefault(space.canonical(rival), rival)
    deep = replace(problem, space=replace(space, cells=sizer.size_for(chosen).cells))
    with bar("Screen", len(cells), shown=problem.shows_progress) as shown:
        trials = deep.training(settings.epochs)(list(cells.values()), lambda _: shown.update())
    best = max(trials, key=lambda trial: -math.inf if trial.score is None else trial.score)  # A tie goes by α.
    return Screened(architecture=best.architecture, candidates=trials)
