"""What the searches that evaluate one candidate after another share."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.clock import Timetable
from lnas.core.findings import CandidateFindings, Trial
from lnas.core.settings import Count, settings
from lnas.methods import forecast, rehearsal
from lnas.methods.base import Search
from lnas.methods.problem import PROXY_EPOCHS, Problem
from lnas.training.evaluators import Evaluator
from lnas.training.progress import bar

log = logging.getLogger(__name__)

FEWEST_CANDIDATES = 4
"""Where time is short, each trains less before there are fewer than this."""
SETTING_UP = 0.3
"""The seconds that a candidate takes beside its images."""


@settings
class CandidateSearch(Search):
    queries: Count | None = None
    """The most distinct candidates. None is 50, or for PNAS whatever the beam takes."""
    proxy_epochs: Count = PROXY_EPOCHS
    """That each candidate trains for."""

    def check(self, problem: Problem) -> None:
        if not problem.looks_up:
            rehearsal.candidate(problem)

    def haste(self, problem: Problem, seconds: float) -> Timetable:
        if problem.looks_up:
            return Timetable()
        (task, train, valid, _), space, recipe = problem.proxy, problem.space, problem.settings.search
        network = space.network(problem.sizer.typical(), task, space.size)
        ranks, trainer = problem.cluster.world_size, problem.settings.trainer
        image = forecast.image_seconds(problem, network, train, recipe) * ranks  # Each candidate has one rank.
        batch = min(recipe.batch_size or problem.data.batch_size, len(train))
        epochs, limit = trainer.get("max_epochs") or self.proxy_epochs, trainer.get("limit_train_batches") or 1.0
        batches = min(len(train) // batch, limit if isinstance(limit, int) else limit * len(train) / batch)
        fixed, step = SETTING_UP + forecast.FORWARD * image * len(valid), image * batch * epochs
        batches = max(1, int(min(batches, (seconds * ranks / FEWEST_CANDIDATES - fixed) / step)))
        affordable = int(seconds * ranks / (fixed + batches * step))
        method, trainer = self.within(problem, affordable), {"limit_train_batches": batches}
        return Timetable(method=method, trainer=trainer, least=fixed + batches * step)

    def within(self, problem: Problem, queries: int) -> dict[str, Any]:
        """New values for its fields, if it must know beforehand that it has time for only so many candidates."""
        return {}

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
            if trial.score is None and not trial.is_skipped:
                log.warning(f"This candidate diverged and counts as failed: {trial.architecture}")
        return trials

    def _done(self, seconds: float) -> None:
        self.bar.update()
        if self.problem.shows_progress and seconds and not self.announced:
            self.announced = True
            forecast.announce(self.problem, seconds * (self.bar.total - self.bar.n) / self.problem.cluster.world_size)


def findings_of(problem: Problem, trials: list[Trial]) -> CandidateFindings:
    """The search's cost is that of its candidates, whichever process trained them."""
    trials = [trial for trial in trials if not trial.is_skipped]
    if problem.cluster.is_rank_zero:
        rows = [trial.model_dump(exclude_unset=True, exclude={"curve", "is_metric"}) for trial in trials]
        storage.write_csv(problem.store.folder / "metrics" / "candidates.csv", rows)
    seconds = sum({trial.architecture: trial.seconds for trial in trials}.values())
    return CandidateFindings(candidates=trials, seconds=seconds)
