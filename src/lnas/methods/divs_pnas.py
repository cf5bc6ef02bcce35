"""Divs-PNAS as a search method. With δ = 0 it is PNAS."""

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any

from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity
from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings, Level, Trial
from lnas.core.settings import Count, settings
from lnas.methods import partial_table
from lnas.methods.candidates import CandidateSearch, findings_of
from lnas.methods.problem import Problem
from lnas.methods.progressive import DivsPnasModule, Prefixes, blocks_by_level
from lnas.methods.settings import Pnas
from lnas.spaces.base import Block
from lnas.training.cluster import Cluster
from lnas.training.fitting import Fitter

MAX_BLOCKS = 100_000
"""Of one level. A dense cell passes it from 15 blocks on."""


@settings
class DivsPnas(CandidateSearch, Pnas):
    """Divs-PNAS: cells grow block by block, an LSTM predicts their scores, and a diverse M-best is trained."""

    title = "Divs-PNAS"

    blocks: Count = 3
    """B, the levels. The paper has 5."""
    beam: Count = 16
    """K, the cells that are trained at each level after the first. The paper has 256."""
    diversity: Diversity = field(default_factory=Diversity)
    """δ = 0 gives PNAS."""

    def check(self, problem: Problem) -> None:
        nodes = problem.space.levels()[: self.blocks]
        if (self.queries or len(nodes)) < len(nodes):
            raise InputError(f"evaluator.queries={self.queries} is less than one for each of {len(nodes)} levels.")
        if any(len(node.blocks(MAX_BLOCKS + 1)) > MAX_BLOCKS for node in nodes):
            raise InputError(f"pnas.blocks={self.blocks} gives a level more than {MAX_BLOCKS:,} blocks, the limit.")
        super().check(problem)
        self._prefixes(problem)

    def within(self, problem: Problem, queries: int) -> dict[str, Any]:
        levels = blocks_by_level(problem.space, self.blocks)
        most = self.queries or len(levels[0]) + self.beam * (len(levels) - 1)
        return {"queries": max(len(levels), min(most, queries))}

    def search(self, problem: Problem) -> CandidateFindings:
        with self.judging(problem, 0) as judge:

            def evaluate(architectures: Sequence[Architecture]) -> list[dict[str, Any]]:
                judge.bar.n = max(judge.bar.n, len(module.candidates))  # A resumed run starts past its finished levels.
                return [trial.dump() for trial in judge(architectures)]

            module = DivsPnasModule(
                problem.space,
                evaluate,
                pnas=self,
                diversity=self.diversity,
                seed=problem.settings.seed,
                queries=self.queries,
                admits=self._admits(problem),
                agree=problem.cluster.broadcast,
                prefixes=self._prefixes(problem),
            )
            judge.bar.total = sum(module.quotas())
            _fit(problem, module)
            baselines = judge(problem.baselines)
        trials = [Trial.read({name: row[name] for name in row if name != "path"}) for row in module.candidates]
        title = self.title if self.diversity.delta else "PNAS"
        return findings_of(problem, trials + baselines).updated(
            method=title, levels=list(map(Level.read, module.history))
        )

    def _prefixes(self, problem: Problem) -> Prefixes | None:
        if not (problem.looks_up and problem.table):
            return None
        return partial_table.prefixes(problem.table, problem.sizer, blocks_by_level(problem.space, self.blocks))

    def _admits(self, problem: Problem) -> Callable[[list[Block]], bool]:
        """A cell is admitted if it fits the budget when its cheapest blocks complete it."""
        sizer = problem.sizer
        if not sizer.budget:
            return lambda blocks: True
        cheapest = [sizer.cheapest(level) for level in blocks_by_level(problem.space, self.blocks)]
        return lambda blocks: sizer.admits(problem.space.assemble([*blocks, *cheapest[len(blocks) :]]))


def _fit(problem: Problem, module: DivsPnasModule) -> None:
    """Every rank trains the small surrogate for itself, on the CPU. Only the candidates are divided."""
    cluster = problem.cluster
    fitter = Fitter(Cluster(), 1, problem.store.folder if cluster.is_rank_zero else None, watchers=problem.watchers)
    checkpoint = cluster.broadcast(fitter.resume_from("search"))
    fitter.run(fitter.trainer("search", max_epochs=len(module.levels)), module, checkpoint=checkpoint)
