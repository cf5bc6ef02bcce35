"""Several budgets from one search: a model at each, and the one among them that is recommended."""

import logging
from functools import partial

import numpy as np

from lnas import pipeline
from lnas.core import storage
from lnas.core.summary import Point, Summary, oriented
from lnas.methods.base import Search
from lnas.methods.planning import REPORTING, SEARCH_SHARE
from lnas.methods.problem import Problem
from lnas.spaces.budget import CostName

log = logging.getLogger(__name__)

COPIED = ("model.*", "seen.npy", "mistakes.json", "metrics/retrain*.csv", "checkpoints/retrain*.ckpt")
"""Of the recommended point, which make it the run's own model."""
_FIELDS = {"latency": "latency_ms"}


def run(method: Search, problem: Problem) -> Summary:
    return pipeline.conclude(problem, partial(_conduct, method, problem))


def _conduct(method: Search, problem: Problem) -> Summary:
    budget, clock = problem.settings.budget, problem.clock
    with clock.limited(SEARCH_SHARE, reserve=len(budget.points) * problem.timetable.delivery):
        findings = pipeline.search(method, problem)
    summaries, points = [], []
    for done, own in enumerate(budget.points):
        log.info(f"Budget {done + 1} of {len(budget.points)}")
        name = f"budget-{done + 1}"
        part = problem.part(name, budget=own)
        part.store.stage("search", type(findings), lambda: findings)
        with clock.limited(1 / (len(budget.points) - done), reserve=REPORTING):
            summaries.append(summary := pipeline.run(method, part))
        costs = {field: getattr(summary, field) for field in ("params", "macs", "latency_ms", "bytes")}
        valid, test = summary.deployed("valid"), summary.deployed("test")
        points.append(Point(folder=name, budget=summary.budget or {}, **costs, valid=valid, test=test))
    best = recommended(points, problem.task.metric, budget.listed[0])
    if problem.cluster.is_rank_zero:
        source = problem.store.folder / points[best].folder
        for path in (path for pattern in COPIED for path in source.glob(pattern)):
            storage.write(problem.store.folder / path.relative_to(source), path.read_bytes())
    front = [point.updated(is_recommended=at == best) for at, point in enumerate(points)]
    return summaries[best].updated(front=front)


def recommended(points: list[Point], metric: str, cost: CostName) -> int:
    """The cheapest whose validation score is within one standard error of the best. Without scores, the largest."""
    costs = np.array([getattr(point, _FIELDS.get(cost, cost)) or point.budget[cost] for point in points])
    scores = [point.valid for point in points]
    if not all(scores):
        return int(costs.argmax())
    merits = np.array([oriented(metric, score["value"]) for score in scores if score])
    best = scores[merits.argmax()]
    error = np.ptp(best["interval"]) / 4 if best and best["interval"] else 0
    return int(np.where(merits >= merits.max() - error, costs, np.inf).argmin())
