"""Searches that propose candidates from the history so far: Divs-evolution and its two baselines."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field
from functools import cache, partial
from types import SimpleNamespace
from typing import Literal, cast

import numpy as np

from lnas.core import evolution
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity
from lnas.core.errors import InputError
from lnas.core.evolution import History, Sampler, TradeOff
from lnas.core.findings import CandidateFindings, Trial
from lnas.core.listed import Listed
from lnas.core.records import Record
from lnas.core.settings import Count, Positive, settings
from lnas.methods import partial_table
from lnas.methods.candidates import CandidateSearch, findings_of
from lnas.methods.problem import Problem
from lnas.spaces.budget import COSTS, CostName

QUERIES, TRAINED_BATCH = 50, 4
BUDGETS = 200
"""Without a list of budgets, the costs of this many random architectures stand for them."""
_PROPOSALS, _BUDGETS = 31, 32


class Plan(Record):
    batch: int


@settings
class Evolution(CandidateSearch):
    batch: Count | None = None
    """Candidates proposed together. None is 1 from a table, and else 4 or the number of ranks if that is greater."""
    seconds: Positive | None = None
    """Ends the search once training has cost this much."""
    curves: bool = False
    """Validate each candidate after every epoch."""
    objectives: tuple[CostName, ...] = ()
    """Costs to trade against the score, so that the candidates form a front. By default, those with several budgets."""

    @abstractmethod
    def propose(self, history: History, count: int, sampler: Sampler, rng: np.random.Generator) -> list[Architecture]:
        """At most `count` new architectures, given each earlier one with its score."""

    def propose_for_front(
        self, history: History, count: int, sampler: Sampler, rng: np.random.Generator, trade_off: TradeOff
    ) -> list[Architecture]:
        """As `propose`, with several objectives. Unless a method knows better, it goes by the fronts' order."""
        return self.propose(trade_off.ranked(history) if history else history, count, sampler, rng)

    def check(self, problem: Problem) -> None:
        super().check(problem)
        unknown = [name for name in self.objectives if name in COSTS[2:] and not getattr(problem.settings.budget, name)]
        if unknown:
            raise InputError(f"The objective {unknown[0]} needs a budget.{unknown[0]}, however loose, to be measured.")
        if problem.looks_up and problem.table:
            partial_table.check(problem.table, problem.sizer)

    def search(self, problem: Problem) -> CandidateFindings:
        queries, batch, sampler = self.queries or QUERIES, self._batch(problem), _sampler(problem)
        trials: list[Trial] = []
        trade_off = self._trade_off(problem, sampler)
        propose = partial(self.propose_for_front, trade_off=trade_off) if trade_off else self.propose
        with self.judging(problem, queries, self.curves) as judge:
            while len(trials) < queries and sum(trial.seconds for trial in trials) < (self.seconds or math.inf):
                is_late = problem.cluster.broadcast(problem.clock.left <= 0)
                if trials and is_late:
                    break
                rng = np.random.default_rng([_PROPOSALS, problem.settings.seed, len(trials)])
                history = [(trial.architecture, math.nan if trial.score is None else trial.score) for trial in trials]
                first = [] if trials else problem.baselines[:queries]
                proposed = first or propose(history, min(batch, queries - len(trials)), sampler, rng)
                if not (proposed or trials):  # Under a tight budget no draw may fit, although something does.
                    proposed = [problem.sizer.derive([0] * len(problem.space.candidates.edges))]
                if not (proposed := problem.cluster.broadcast(proposed)):
                    break
                trials += judge(proposed)
        return findings_of(problem, trials)

    def _trade_off(self, problem: Problem, sampler: Sampler) -> TradeOff | None:
        budget = problem.settings.budget
        if not (columns := [COSTS.index(name) for name in self.objectives or budget.listed]):
            return None
        price = cache(problem.sizer.price)

        def costs(architectures: Sequence[Architecture]) -> np.ndarray:
            return np.array([price(architecture)[columns] for architecture in architectures])

        # Elsewhere a budget is met by the size, and an architecture's price says only how it compares with others.
        if budget.listed and (problem.space.is_sized or problem.latencies or budget.cut == "operations"):
            return TradeOff(costs, np.array([sizer.limits[columns] for sizer in problem.sizers]))
        rng = np.random.default_rng([_BUDGETS, problem.settings.seed])
        return TradeOff(costs, costs([sampler.sample(rng) for _ in range(BUDGETS)]))

    def _batch(self, problem: Problem) -> int:
        """Recorded at the start, so that a run that resumes on other hardware replays the same proposals."""
        automatic = 1 if problem.looks_up else max(TRAINED_BATCH, problem.cluster.world_size)
        return self.batch or problem.store.stage("plan", Plan, lambda: Plan(batch=automatic)).batch


def _sampler(problem: Problem) -> Sampler:
    """The space within the budget, or the rows of a partial table."""
    space, sizer = problem.space, problem.sizer
    rows = partial_table.rows(problem.table, sizer) if problem.looks_up and problem.table else None
    source = Listed(rows) if (rows := rows or sizer.listed) else space

    def filled(architecture: Architecture, rng: np.random.Generator) -> Architecture:
        sizers = problem.sizers
        return sizers[rng.integers(len(sizers)) if len(sizers) > 1 else 0].filled(architecture)

    parts = SimpleNamespace(
        sample=lambda rng: filled(source.sample(rng), rng),
        mutate=lambda architecture, rng: filled(source.mutate(architecture, rng), rng),
        canonical=space.canonical,
        admits=sizer.admits,
    )
    return cast(Sampler, parts)


@settings
class DivsEvolution(Evolution):
    """Evolution in which a Gaussian process scores the mutations, and a diverse M-best of them is evaluated."""

    title = "Divs-evolution"

    surrogate: Literal["paths", "counts"] = "paths"
    """Whether it sees a cell's paths, or only how many of each operation it has."""
    diversity: Diversity = field(default_factory=Diversity)

    def propose(self, history: History, count: int, sampler: Sampler, rng: np.random.Generator) -> list[Architecture]:
        guide = evolution.GUIDES[self.surrogate]
        return evolution.propose_diverse(history, count, sampler, self.diversity, rng, guide=guide)

    def propose_for_front(
        self, history: History, count: int, sampler: Sampler, rng: np.random.Generator, trade_off: TradeOff
    ) -> list[Architecture]:
        guide = evolution.GUIDES[self.surrogate]
        return evolution.propose_diverse(history, count, sampler, self.diversity, rng, guide=guide, trade_off=trade_off)


@settings
class RegularisedEvolution(Evolution):
    """Regularised evolution (Real et al. 2019): tournaments in a population whose oldest member leaves."""

    title = "Regularised evolution"

    def propose(self, history: History, count: int, sampler: Sampler, rng: np.random.Generator) -> list[Architecture]:
        return evolution.propose_regularised(history, count, sampler, Diversity(), rng)


@settings
class RandomSearch(Evolution):
    """Random architectures within the budget."""

    title = "Random search"

    def propose(self, history: History, count: int, sampler: Sampler, rng: np.random.Generator) -> list[Architecture]:
        return evolution.propose_random(history, count, sampler, Diversity(), rng)
