"""What the searches that evaluate one candidate after another share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tqdm import tqdm

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.findings import CandidateFindings, Trial
from lnas.core.settings import Count, settings
from lnas.methods import forecast, rehearsal
from lnas.methods.base import Search
from lnas.methods.problem import PROXY_EPOCHS, Problem
from lnas.training.evaluators import Evaluator
from lnas.training.progress import bar

log = logging.getLogger(__name__)


@settings
class CandidateSearch(Search):
    queries: Count | None = None
    """The most distinct candidates. None is 50, or for PNAS whatever the beam takes."""
    proxy_epochs: Count = PROXY_EPOCHS
    """That each candidate trains for."""

    def check(self, problem: Problem) -> None:
        if not problem.looks_up:
            rehearsal.candidate(problem)

    @contextmanager
    def judging(self, problem: Problem, total: int, curves: bool = False) -> Iterator["Judge"]:
        with bar("Candidates", total, shown=problem.shows_progress) as shown:
            yield Judge(problem, problem.evaluator(self.proxy_epochs, curves), shown)


@dataclass
class Judge:
    """Evaluates candidates under one progress bar."""

    problem: Problem
    evaluator: Evaluator
    bar: tqdm
    announced: bool = False

    def __call__(self, architectures: Sequence[Architecture]) -> list[Trial]:
        trials = self.evaluator(architectures, self._done)
        for trial in trials:
            if trial.score is None:
                log.warning(f"This candidate diverged and counts as failed: {trial.architecture}")
        return trials

    def _done(self, seconds: float) -> None:
        self.bar.update()
        if self.problem.shows_progress and seconds and not self.announced:
            self.announced = True
            forecast.announce(self.problem, seconds * (self.bar.total - self.bar.n) / self.problem.cluster.world_size)


def findings_of(problem: Problem, trials: list[Trial]) -> CandidateFindings:
    """The search's cost is that of its candidates, whichever process trained them."""
    if problem.cluster.is_rank_zero:
        rows = [trial.model_dump(exclude_unset=True, exclude={"curve", "is_metric"}) for trial in trials]
        storage.write_csv(problem.store.folder / "metrics" / "candidates.csv", rows)
    seconds = sum({trial.architecture: trial.seconds for trial in trials}.values())
    return CandidateFindings(candidates=trials, seconds=seconds)
