"""Figure 2 of the Diversity paper: how well early scores rank architectures, and whether diversity makes up for it."""

from dataclasses import field, replace

import numpy as np

from lnas import pipeline
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError, RunError
from lnas.core.findings import CandidateFindings
from lnas.core.settings import Count, settings
from lnas.core.statistics import correlation_interval, rank_correlation
from lnas.core.summary import Summary
from lnas.methods.evolution import RandomSearch
from lnas.methods.problem import PROXY_EPOCHS, Problem
from lnas.studies.base import Study, headline, part

SPREAD_SAMPLE = 100
_POOLS = 51


@settings
class RankStudy(Study):
    """`candidates` random architectures are evaluated once. The chances come from `draws` pools of `pool` of them.

    `early` is the epoch of the scatter plot. A table has no curves, so its earlier `columns` stand for the epochs.
    """

    candidates: Count = 500
    pool: Count = 100
    draws: Count = 200
    picks: Count = 10
    early: Count = 20
    columns: tuple[str, ...] = ()
    proxy_epochs: Count = PROXY_EPOCHS
    diversity: Diversity = field(default_factory=Diversity)

    @property
    def sampler(self) -> RandomSearch:
        count = self.candidates
        return RandomSearch(queries=count, batch=count, proxy_epochs=self.proxy_epochs, curves=True)

    def check(self, problem: Problem) -> None:
        if not self.picks < self.pool <= self.candidates:
            raise InputError("The study needs method.picks < method.pool ≤ method.candidates.")
        if problem.looks_up:
            self._columns(problem)
        elif self.early >= (problem.settings.trainer.get("max_epochs") or self.proxy_epochs):
            raise InputError(f"method.early={self.early} must be less than the epochs that candidates train for.")
        pipeline.check(self.sampler, problem)

    def conduct(self, problem: Problem) -> Summary:
        sample = part(problem, "sample")
        best, findings = pipeline.run(self.sampler, sample), pipeline.search(self.sampler, sample)
        assert isinstance(findings, CandidateFindings)
        stages = self._columns(problem) if problem.looks_up else []
        columns = [problem.table.column(name) for name in stages] if problem.table else []
        trials = [trial for trial in findings.candidates if trial.score is not None]
        trials = [trial for trial in trials if all(trial.architecture in column for column in columns)]
        if len(trials) < self.pool:
            raise RunError(f"Only {len(trials)} candidates have a score, and method.pool={self.pool}.")
        cells, final = [trial.architecture for trial in trials], np.array([trial.score for trial in trials])
        if problem.looks_up:
            curves, shown = np.array([[column.score(cell) for cell in cells] for column in columns]), 0
        else:
            curves, shown = np.array([trial.curve[:-1] for trial in trials]).T, self.early - 1
            stages = [str(epoch + 1) for epoch in range(len(curves))]
        chosen = np.unique([*np.linspace(0, len(stages) - 1, 10).round().astype(int), shown]).tolist()
        rules = _rules(self.diversity, cells)
        hits = {stage: self._hits(problem, rules, cells, curves[stage], final) for stage in chosen}
        table = [
            {"Stage": stages[stage], "Rank correlation": (rho := rank_correlation(curves[stage], final))}
            | {"95 % interval": correlation_interval(rho, len(cells))}
            | {f"Hit, {name}, %": round(100 * chances[-1], 1) for name, chances in hits[stage].items()}
            for stage in chosen
        ]
        title = f"Early and final scores of {len(cells)} cells. A hit has the best of {self.pool} in {self.picks} picks"
        ranks = {
            "early": curves[shown].tolist(),
            "final": final.tolist(),
            "shown": chosen.index(shown),
            "hits": list(hits.values()),
        }
        ranks |= {"stages": [row["Stage"] for row in table], "correlations": [row["Rank correlation"] for row in table]}
        return headline("Early against final ranks", [best]).updated(tables={title: table}, ranks=ranks)

    def _columns(self, problem: Problem) -> list[str]:
        assert problem.table
        names = self.columns or (problem.table.name.replace("_200", "_12"),)
        if problem.table.name in names:
            raise InputError("Set method.columns to the table's columns of earlier scores, such as [valid_12].")
        return [problem.table.column(name).name for name in names]

    def _hits(
        self,
        problem: Problem,
        rules: dict[str, Diversity],
        cells: list[Architecture],
        early: np.ndarray,
        final: np.ndarray,
    ) -> dict[str, list[float]]:
        """For k from 1 to `picks`, the share of pools whose best is among the first k picks."""
        rng = np.random.default_rng([_POOLS, problem.settings.seed])
        hits = {name: np.zeros(self.picks) for name in rules}
        for _ in range(self.draws):
            pool = rng.choice(len(cells), self.pool, replace=False)
            for name, rule in rules.items():
                order: list[int] = []

                def take(index: int, order: list[int] = order) -> bool:
                    order.append(index)
                    return True

                diverse_m_best([cells[i] for i in pool], early[pool], self.picks, rule, rng, take)
                hits[name] += np.maximum.accumulate(final[pool[order]] == final[pool].max())
        return {name: (counts / self.draws).tolist() for name, counts in hits.items()}


def _rules(diversity: Diversity, cells: list[Architecture]) -> dict[str, Diversity]:
    """Random cells lie far apart, so a δ that suits a search passes few over. The last rule's δ always does."""
    distances = distance_matrix(cells[:SPREAD_SAMPLE], diversity)
    wide = round(float(np.quantile(distances[np.triu_indices_from(distances, 1)], 0.25)), 2)
    return {
        "top-M": replace(diversity, delta=0),
        "diverse M-best": diversity,
        f"δ = {wide:g}": replace(diversity, delta=wide),
    }
