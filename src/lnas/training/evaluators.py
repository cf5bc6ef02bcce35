"""Scoring candidates, by training them or by looking them up."""

import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from filelock import FileLock, Timeout

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.clock import Clock
from lnas.core.errors import DivergedError
from lnas.core.findings import Trial
from lnas.core.summary import oriented
from lnas.core.task import Task
from lnas.data.base import Split, digest
from lnas.data.table import Table
from lnas.data.views import Sample
from lnas.engine.executor import Compile
from lnas.spaces.base import Space
from lnas.training.classifier import Classifier, seed_torch
from lnas.training.fitting import Fitter
from lnas.training.pace import Pace
from lnas.training.recipe import Recipe

SUPERNET_ONLY = ("normalise_pools", "steps")
"""The settings of a space and of a recipe that do not touch a candidate."""


class ProxyData(NamedTuple):
    task: Task
    train: Split
    valid: Split
    fingerprint: str
    """Of the data, and of the metric that it is scored by."""


OnDone = Callable[[float], object]
"""Is told each candidate's seconds."""


class Evaluator(Protocol):
    def __call__(self, architectures: Sequence[Architecture], on_done: OnDone = ...) -> list[Trial]:
        """All ranks give the same architectures and get the same trials."""


@dataclass(frozen=True)
class TableEvaluator:
    table: Table

    def __call__(self, architectures: Sequence[Architecture], on_done: OnDone = lambda seconds: None) -> list[Trial]:
        trials = []
        for architecture in architectures:
            score = self.table.score(architecture)
            trials.append(Trial(architecture=architecture, score=score, seconds=0.0, is_metric=True))
            on_done(0.0)
        return trials


@dataclass(frozen=True)
class TrainingEvaluator:
    """Trains each candidate on one device and saves its trial at once.

    A trial's file is named for everything that decides it. Ranks, and the jobs of a sweep, claim a candidate by
    locking its file in `shared`, so none is trained twice and a slow one holds nobody up.
    """

    space: Space
    data: ProxyData
    recipe: Recipe
    fitter: Fitter
    arguments: Mapping[str, Any]
    """For the Trainer, with `max_epochs`."""
    folder: Path
    shared: Path | None = None
    seed: int = 0
    compile: Compile = "auto"
    curves: bool = False
    by_loss: bool = False
    """Score by the likelihood, exp(-loss), which tells near rivals apart on fewer examples than the metric does."""
    clock: Clock = field(default_factory=Clock)
    """Once it has run out, candidates are skipped, as long as some other has a score."""
    _scored: list[Architecture] = field(default_factory=list)

    def __call__(self, architectures: Sequence[Architecture], on_done: OnDone = lambda seconds: None) -> list[Trial]:
        cells = [self.space.canonical(architecture) for architecture in architectures]
        trials: dict[Architecture, Trial] = {}
        for timeout in (0, -1):  # First whatever is free, then wait for what others are training.
            for cell in cells:
                if cell not in trials and (trial := self._trial(cell, timeout)):
                    trials[cell] = trial
                    self._scored.extend([cell] * (trial.score is not None))
                    on_done(trial.seconds)
        as_asked = [trials[cell].updated(architecture=asked) for cell, asked in zip(cells, architectures, strict=True)]
        return self.fitter.cluster.broadcast(as_asked)

    @cached_property
    def _conditions(self) -> str:
        space = {each.name: getattr(self.space, each.name) for each in fields(self.space)}  # type: ignore[arg-type]
        space |= {"name": self.space.name, "blocks": None, "operations": None}  # The cell itself says which it has.
        parts = [{k: v for k, v in part.items() if k not in SUPERNET_ONLY} for part in (space, vars(self.recipe))]
        if not parts[1]["ramp_share"]:  # Release 0.2 had none, and its candidates are still found by their names.
            del parts[1]["ramp_share"]
        text = repr([sorted(part.items()) for part in (*parts, self.arguments)])
        # A function's repr holds its address, which differs in every process.
        return digest(self.data.fingerprint, re.sub(r" at 0x\w+", "", text), self.seed, self.curves)

    def _trial(self, cell: Architecture, timeout: float) -> Trial | None:
        name = digest(self._conditions, str(cell))
        own = self.folder / f"{name}.json"
        # A run may resume at another precision, but the jobs of a sweep over precisions must each train.
        common = self.shared / f"{digest(name, self.fitter.arguments.get('precision'))}.json" if self.shared else own
        if not own.exists():
            if self._scored and self.clock.left <= 0:
                return Trial(architecture=cell, score=None, is_skipped=True)
            try:
                with FileLock(common.parent / ".locks" / common.stem, timeout=timeout):
                    if not common.exists():
                        storage.write_json(common, self._train(cell).dump())
                    if not own.exists():
                        storage.write(own, common.read_bytes())
            except Timeout:
                return None
        return Trial.read(storage.read_json(own))

    def _train(self, cell: Architecture) -> Trial:
        started, (task, train, valid, _) = time.perf_counter(), self.data
        seed_torch(self.seed)
        network = self.space.network(cell, task, self.space.size, auxiliary=self.recipe.auxiliary_weight > 0)
        module = Classifier(network, task, self.recipe, self.seed, self.compile)
        metric, score, examples = module.objective.metric, None, None
        fitter = Fitter(self.fitter.cluster.alone(), self.fitter.batch_size, arguments=self.fitter.arguments)
        with suppress(DivergedError):
            watched = valid if self.curves or self.recipe.keep_best else None
            paces = [Pace(self.clock.end, fitter.cluster)] if self.clock else []
            fitter.fit("candidate", module, train, watched, paces, self.space, **self.arguments)
            tally = fitter.evaluate(module, task, self._limited(valid), self.recipe.batch_size)
            if math.isfinite(tally.loss()) and (value := tally.metric()) is not None:
                score, examples = math.exp(-tally.loss()) if self.by_loss else oriented(metric, value), tally.examples
        seconds = time.perf_counter() - started - module.executor.compile_seconds
        module.executor.release()  # Lightning's reference cycles would keep their buffers until a collection.
        curve: list[float | None] = [oriented(metric, row["valid"]) for row in module.history if "valid" in row]
        return Trial(
            architecture=cell, score=score, seconds=seconds, is_metric=not self.by_loss, examples=examples, curve=curve
        )

    def _limited(self, valid: Split) -> Split:
        """As in Lightning, `limit_val_batches` is a number of batches or a share."""
        if not (limit := self.arguments.get("limit_val_batches")):
            return valid
        size = self.recipe.batch_size or self.fitter.batch_size
        return Sample(valid, limit * size if isinstance(limit, int) else math.ceil(limit * len(valid)))
