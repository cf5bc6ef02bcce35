"""Searches that propose candidates from the history so far: Divs-evolution and its two baselines."""

import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import numpy as np

from lnas.core import evolution
from lnas.core.architecture import Architecture
from lnas.core.listed import Listed
from lnas.core.settings import Count, Positive, settings
from lnas.methods import partial_table
from lnas.methods.candidates import CandidateSearch, judging, record_of
from lnas.methods.context import Record, Run

QUERIES, TRAINED_BATCH = 50, 4
_PROPOSALS = 31


@settings
class Evolution(CandidateSearch):
    """`batch` candidates are proposed together, and `seconds` ends the search once training has cost that much."""

    propose: ClassVar[Callable[..., list[Architecture]]]

    batch: Count | None = None
    seconds: Positive | None = None
    curves: bool = False
    """Validate each candidate after every epoch."""

    def proposer(self) -> Callable[..., list[Architecture]]:
        return type(self).propose

    def check(self, run: Run) -> None:
        super().check(run)
        if run.looks_up and run.table:
            partial_table.check(run.table, run.sizer(self.task(run)))

    def search(self, run: Run) -> Record:
        s, space, sizer = run.settings, run.space, run.sizer(self.task(run))
        queries = s.evaluator.queries or QUERIES
        # Recorded at the start, so that a run that resumes on other hardware replays the same proposals.
        automatic = 1 if run.looks_up else max(TRAINED_BATCH, run.cluster.world)
        batch = self.batch or run.stage("plan", lambda: {"batch": automatic})["batch"]
        listed = partial_table.rows(run.table, sizer) if run.looks_up and run.table else None
        source = Listed(listed) if listed else space
        within: Any = SimpleNamespace(
            sample=source.sample, mutate=source.mutate, canonical=space.canonical, admits=sizer.admits
        )
        history: list[tuple[Architecture, float]] = []
        rows: list[Record] = []
        with judging(run, queries, self.curves) as judge:
            while len(rows) < queries and sum(row["seconds"] for row in rows) < (self.seconds or math.inf):
                rng = np.random.default_rng([_PROPOSALS, s.seed, len(rows)])
                proposed = self.proposer()(history, min(batch, queries - len(rows)), within, s.diversity, rng)
                proposed = run.cluster.share(
                    proposed or ([] if rows else [sizer.derive([0] * len(space.candidates.edges))])
                )
                if not proposed:
                    break
                for architecture, row in zip(proposed, judge(proposed), strict=True):
                    history.append((architecture, math.nan if row["score"] is None else row["score"]))
                    rows.append(row)
        return record_of(run, rows)


@settings
class DivsEvolution(Evolution):
    title = "Divs-evolution"
    propose = evolution.propose_diverse

    surrogate: Literal["paths", "counts"] = "paths"

    def proposer(self) -> Callable[..., list[Architecture]]:
        return partial(super().proposer(), guide=evolution.GUIDES[self.surrogate])


class RegularisedEvolution(Evolution):
    title = "Regularised evolution"
    propose = evolution.propose_regularised


class RandomSearch(Evolution):
    title = "Random search"
    propose = evolution.propose_random
