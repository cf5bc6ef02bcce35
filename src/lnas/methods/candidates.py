"""What the searches that evaluate one candidate after another share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.methods import forecast, rehearsal
from lnas.methods.base import Search
from lnas.methods.context import Record, Run
from lnas.training.evaluators import Evaluator
from lnas.training.progress import bar

log = logging.getLogger(__name__)


class CandidateSearch(Search):
    def check(self, run: Run) -> None:
        if not run.looks_up:
            run.splits(run.settings.search, "search")
            rehearsal.candidate(run)
        super().check(run)


@dataclass
class Judge:
    """Evaluates candidates under one progress bar, and returns a row of `search.json` for each."""

    run: Run
    evaluator: Evaluator
    bar: tqdm
    announced: bool = False

    def __call__(self, architectures: Sequence[Architecture]) -> list[Record]:
        rows = []
        for architecture, outcome in zip(architectures, self.evaluator(architectures, self._done), strict=True):
            if outcome.score is None:
                log.warning(f"This candidate diverged and counts as failed: {architecture}")
            rows.append({"architecture": str(architecture), **outcome._asdict()})
        return rows

    def _done(self, seconds: float) -> None:
        self.bar.update()
        if self.run.shows_progress and seconds and not self.announced:
            self.announced = True
            forecast.announce(self.run, seconds * (self.bar.total - self.bar.n) / self.run.cluster.world)


@contextmanager
def judging(run: Run, total: int, curves: bool = False) -> Iterator[Judge]:
    with bar("Candidates", total, shown=run.shows_progress) as shown:
        yield Judge(run, run.evaluator(curves), shown)


def record_of(run: Run, rows: list[Record]) -> Record:
    """The search's cost is that of its candidates, whichever process trained them."""
    if run.cluster.leads:
        storage.write_csv(
            run.folder / "metrics" / "candidates.csv", [{k: v for k, v in row.items() if k != "curve"} for row in rows]
        )
    return {"candidates": rows, "seconds": sum({row["architecture"]: row["seconds"] for row in rows}.values())}
