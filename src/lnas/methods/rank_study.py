"""Figure 2 of the Diversity paper: how well early scores rank architectures, and whether diversity makes up for it."""

from dataclasses import replace

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError, RunError
from lnas.core.settings import Count, settings
from lnas.core.statistics import correlation_interval, rank_correlation
from lnas.methods.context import Record, Run
from lnas.methods.evolution import RandomSearch
from lnas.methods.studies import Study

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

    def check(self, run: Run) -> None:
        if not self.picks < self.pool <= self.candidates:
            raise InputError("The study needs method.picks < method.pool ≤ method.candidates.")
        if run.looks_up:
            self._columns(run)
        elif self.early >= (run.settings.trainer.get("max_epochs") or run.settings.pnas.proxy_epochs):
            raise InputError(f"method.early={self.early} must be less than the epochs that candidates train for.")
        RandomSearch().check(run)

    def result(self, run: Run) -> Record:
        part = self.part(run, "sample", evaluator=replace(run.settings.evaluator, queries=self.candidates))
        sampler = RandomSearch(batch=self.candidates, curves=True)
        best = sampler(part)
        rows = [row for row in sampler.found(part)["candidates"] if row["score"] is not None]
        stages = self._columns(run) if run.looks_up else []
        columns = [run.table.column(name) for name in stages] if run.table else []
        rows = [row for row in rows if all(Architecture.parse(row["architecture"]) in column for column in columns)]
        if len(rows) < self.pool:
            raise RunError(f"Only {len(rows)} candidates have a score, and method.pool={self.pool}.")
        cells, final = (
            [Architecture.parse(row["architecture"]) for row in rows],
            np.array([row["score"] for row in rows]),
        )
        if run.looks_up:
            curves, shown = np.array([[column.score(cell) for cell in cells] for column in columns]), 0
        else:
            curves, shown = np.array([row["curve"][:-1] for row in rows]).T, self.early - 1
            stages = [str(epoch + 1) for epoch in range(len(curves))]
        chosen = np.unique([*np.linspace(0, len(stages) - 1, 10).round().astype(int), shown]).tolist()
        rules = _rules(run.settings.diversity, cells)
        hits = {stage: self._hits(run, rules, cells, curves[stage], final) for stage in chosen}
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
        return self.headline("Early against final ranks", [best]) | {"tables": {title: table}, "ranks": ranks}

    def _columns(self, run: Run) -> list[str]:
        assert run.table
        names = self.columns or (run.table.name.replace("_200", "_12"),)
        if run.table.name in names:
            raise InputError("Set method.columns to the table's columns of earlier scores, such as [valid_12].")
        return [run.table.column(name).name for name in names]

    def _hits(
        self, run: Run, rules: dict[str, Diversity], cells: list[Architecture], early: np.ndarray, final: np.ndarray
    ) -> dict[str, list[float]]:
        """For k from 1 to `picks`, the share of pools whose best is among the first k picks."""
        rng = np.random.default_rng([_POOLS, run.settings.seed])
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
