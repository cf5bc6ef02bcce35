"""Divs-PNAS as a method of the command line. With δ = 0 it is PNAS."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.methods import partial_table
from lnas.methods.candidates import CandidateSearch, judging, record_of
from lnas.methods.context import Record, Run
from lnas.methods.progressive import DivsPnasModule, Prefixes, blocks_by_level
from lnas.spaces.base import Block
from lnas.training.cluster import Cluster
from lnas.training.fitting import Fitter

MAX_BLOCKS = 100_000
"""Of one level. A dense cell passes it from 15 blocks on."""


class DivsPnas(CandidateSearch):
    title = "Divs-PNAS"

    def check(self, run: Run) -> None:
        s = run.settings
        nodes = run.space.levels()[: s.pnas.blocks]
        if (s.evaluator.queries or len(nodes)) < len(nodes):
            raise InputError(
                f"evaluator.queries={s.evaluator.queries} is less than one for each of {len(nodes)} levels."
            )
        if any(len(node.blocks(MAX_BLOCKS + 1)) > MAX_BLOCKS for node in nodes):
            raise InputError(f"pnas.blocks={s.pnas.blocks} gives a level more than {MAX_BLOCKS:,} blocks, the limit.")
        super().check(run)
        self._prefixes(run)

    def search(self, run: Run) -> Record:
        s, cluster = run.settings, run.cluster
        prefixes = self._prefixes(run)
        with judging(run, 0) as judge:

            def evaluate(architectures: Sequence[Architecture]) -> list[Record]:
                judge.bar.n = max(judge.bar.n, len(module.candidates))  # A resumed run starts past its finished levels.
                return judge(architectures)

            module = DivsPnasModule(
                run.space,
                evaluate,
                s.pnas,
                s.diversity,
                s.seed,
                s.evaluator.queries,
                self._admits(run),
                cluster.share,
                prefixes,
            )
            judge.bar.total = sum(module.quotas())
            # Every rank steers for itself, on the CPU. Only the candidates are divided.
            steering = Fitter(Cluster(), 1, run.folder, logger=run.logger)
            checkpoint = cluster.share(steering.resume_from("search"))
            trainer = (steering if cluster.leads else replace(steering, folder=None)).trainer(
                "search", max_epochs=len(module.levels)
            )
            trainer.fit(module, ckpt_path=checkpoint)
        rows = [{name: value for name, value in row.items() if name != "path"} for row in module.candidates]
        return record_of(run, rows) | {"levels": module.history, "method": self.title if s.diversity.delta else "PNAS"}

    def _prefixes(self, run: Run) -> Prefixes | None:
        if not (run.looks_up and run.table):
            return None
        levels = blocks_by_level(run.space, run.settings.pnas.blocks)
        return partial_table.prefixes(run.table, run.sizer(self.task(run)), levels)

    def _admits(self, run: Run) -> Callable[[list[Block]], bool]:
        """A cell is admitted if it fits the budget when its cheapest blocks complete it."""
        sizer = run.sizer(self.task(run))
        if not sizer.budget:
            return lambda blocks: True
        cheapest = [
            min(level, key=lambda block: sum((sizer.prices.edges[edge] / sizer.limits).sum() for edge in block))
            for level in blocks_by_level(run.space, run.settings.pnas.blocks)
        ]
        return lambda blocks: sizer.admits(run.space.assemble([*blocks, *cheapest[len(blocks) :]]))
