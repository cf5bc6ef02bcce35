"""Divides `budget.time` between the search, the retraining and the delivery, from timed steps and a timed export.

The plan only sets sizes. The clock then ends each training, so a wrong estimate costs accuracy and not the deadline.
"""

import math
import time
from dataclasses import replace
from pathlib import Path

from lnas.core.architecture import Architecture
from lnas.core.clock import Timetable
from lnas.core.errors import InputError
from lnas.methods import forecast, measuring
from lnas.methods.base import Search, given_architecture
from lnas.methods.problem import Problem
from lnas.report.text import duration
from lnas.serving import export
from lnas.spaces.base import Size

SEARCH_SHARE = 0.25
FEWEST_STEPS = 20
FINISHING, REPORTING = 4.0, 4.0
"""The seconds that it takes to leave the process, and to draw the report."""
EXPORTING = 2.2
"""The real exports' time as a multiple of the trial's, with room for a slow machine to be slow at those two as well."""


def planned(method: Search, problem: Problem) -> tuple[Search, Problem]:
    """Both as they must be to end in time. A budget that is too short for any model is refused."""
    if not problem.clock:
        return method, problem
    timetable = problem.store.recalled("timings/timetable", Timetable, lambda: _timetable(method, problem))
    settings = replace(problem.settings, trainer=problem.settings.trainer | timetable.trainer)
    hurried = replace(method, **timetable.method) if timetable.method else method  # type: ignore[type-var]
    return hurried, replace(problem, settings=settings, timetable=timetable)


def _timetable(method: Search, problem: Problem) -> Timetable:
    recipe, sizer, budget = problem.retraining, problem.sizer, problem.settings.budget
    given = given_architecture(method)
    has_search = not (given or (problem.store.folder / "search.json").exists() or "search" in problem.store.begun)
    delivery, least, image = FINISHING + REPORTING * problem.settings.export.report, 0.0, 0.0
    points = len(budget.points)
    trainings = points * (problem.settings.shortlist.size + bool(not given and problem.stock))
    if recipe.epochs:
        cell = given or sizer.typical()
        size, (train, valid) = sizer.size_for(cell), problem.splits(recipe)
        batch = min(recipe.batch_size or problem.data.batch_size, len(train))
        image = forecast.image_seconds(problem, problem.space.network(cell, problem.task, size), train, recipe)
        exporting = _export_seconds(problem, cell, size)
        # The test split is read for its score, for its mistakes, and by the stock network or the quantised model.
        evaluated = len(valid or ()) * trainings / points + 3 * len(problem.data.test or ())
        delivery += EXPORTING * exporting + forecast.FORWARD * image * evaluated
        least = trainings * (FEWEST_STEPS * batch * image + exporting * budget.is_measured)
    share = SEARCH_SHARE if recipe.epochs else 1.0
    working = problem.clock.left - points * delivery
    haste = method.haste(problem, share * max(working, 0)) if has_search else Timetable()
    if (short := least + haste.least + points * delivery - problem.clock.left) > 0:
        assert budget.time
        raise InputError(
            f"budget.time={duration(budget.time)} cannot be met. The minimum here is about "
            f"{math.ceil(1.2 * (budget.time + short) / 5) * 5}s, to start, search, train briefly and export."
        )
    timetable = haste.updated(delivery=delivery)
    if given or not recipe.epochs:
        return timetable
    # A smaller network that finishes its training beats a larger one that does not.
    wanted = problem.wanted_epochs * len(train) * image * trainings
    if (part := (1 - share * has_search) * working / wanted) >= 1:
        return timetable
    floor = sizer.cost(*sizer.smallest()).macs
    return timetable.updated(macs=sizer.copies * max(round(part * sizer.cost(cell, size).macs), 4 * floor))


def _export_seconds(problem: Problem, architecture: Architecture, size: Size) -> float:
    if problem.tariff.timings:
        return problem.tariff.timings[0].seconds
    started = time.perf_counter()
    if names := problem.exports:
        program = measuring.trial_export(problem, architecture, size)
        export.FORMATS[Path(names[-1]).suffix](program)
    return time.perf_counter() - started
