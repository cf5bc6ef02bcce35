"""What a search method returns, which a run keeps as `search.json`."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import field_validator, model_validator

from lnas.core.architecture import Edge
from lnas.core.errors import RunError
from lnas.core.records import Record, StoredArchitecture
from lnas.core.shapley import ShapleyValues
from lnas.core.storage import plain


class Trial(Record):
    """One architecture with its score."""

    architecture: StoredArchitecture
    score: float | None
    """More is better. None if it could not be scored, as when its training diverged."""
    seconds: float = 0.0
    is_metric: bool = False
    """Whether the score is the run's metric on validation data, as an evaluator's is."""
    examples: int | None = None
    """That the score was measured on."""
    curve: list[float | None] = []
    """The validation metric after each epoch, where it was asked for."""
    level: int | None = None
    """Its number of blocks, in a progressive search."""
    predicted: float | None = None
    """What the surrogate expected, in a progressive search."""
    is_skipped: bool = False
    """Whether `budget.time` left no time for it. It then has no score, and is left out of the findings."""

    @field_validator("score")
    @classmethod
    def _finite(cls, score: float | None) -> float | None:
        return score if score is not None and math.isfinite(score) else None

    @model_validator(mode="before")
    @classmethod
    def _from_release_0_2(cls, row: Any) -> Any:
        """It did not mark an evaluator's scores, but only those have a curve."""
        return {"is_metric": True} | row if isinstance(row, dict) and "curve" in row else row


class Level(Record):
    """One level of a progressive search."""

    level: int
    expanded: int
    evaluated: int
    failed: int
    delta: float | None = None
    """How large an automatic δ became."""
    filled: int | None = None
    """How many cells were taken although a given δ had passed them over."""
    best: float | None
    rank_correlation: float | None
    """Of the surrogate's predictions with the scores, on the cells that it chose."""


class Update(Record):
    """α after one update, with the Shapley values that moved it."""

    epoch: int | None = None
    alpha: list[float]
    values: list[float] | None = None
    stderr: list[float] | None = None
    removals: float | None = None
    """The mean number that a permutation made before it was truncated."""
    images: int = 0
    seconds: float = 0.0


class Findings(Record):
    """What every search reports. A method may leave all of it out."""

    method: str = ""
    world_size: int = 1
    seconds: float = 0.0

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Any:
        for key, kind in (("alpha", SupernetFindings), ("candidates", CandidateFindings), ("architecture", Choice)):
            if isinstance(content, Mapping) and key in content:
                return kind.model_validate(plain(content))
        raise RunError("A method's `search` must return SupernetFindings or CandidateFindings. See docs/extending.md.")


class SupernetFindings(Findings):
    """A weight for each candidate edge. The budget decides which edges are kept."""

    alpha: list[float]
    """In the order of `space.candidates.edges`."""
    edges: list[Edge] = []
    updates: list[Update] = []
    epochs: dict[str, int] | None = None
    """Those `planned` and those `trained`."""
    work: dict[str, Any] | None = None

    def shapley_values(self) -> ShapleyValues | None:
        """For each edge, the mean over the updates."""
        updates = [update for update in self.updates if update.values is not None]
        if not updates:
            return None
        errors = [update.stderr or np.full(len(self.alpha), np.inf) for update in updates]
        values = np.array([update.values for update in updates])
        return ShapleyValues(values.mean(0), np.linalg.norm(np.array(errors), axis=0) / len(updates))


class CandidateFindings(Findings):
    """Scored architectures. The best of those that fit the budget is kept."""

    candidates: list[Trial]
    levels: list[Level] = []

    def scores(self) -> dict[StoredArchitecture, float]:
        """Of the candidates that have one."""
        return {trial.architecture: trial.score for trial in self.candidates if trial.score is not None}


class Choice(Findings):
    """One architecture, with no ranking behind it."""

    architecture: StoredArchitecture
