"""Which of the ranked architectures are retrained, and what is known of each afterwards."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count

import numpy as np
from torch import nn

from lnas.core.architecture import Architecture
from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError
from lnas.core.shortlist import shortlist
from lnas.core.summary import Evaluation, Member
from lnas.methods.choosing import Ranking
from lnas.methods.problem import Problem
from lnas.training.classifier import Classifier

log = logging.getLogger(__name__)
_SELECTION = 22


@dataclass
class Retrained:
    """With `retrain.epochs=0`, a member is only sized and has no module."""

    member: Member
    stage: str = ""
    module: Classifier | None = None
    valid: Evaluation | None = None
    merit: float = 0.0
    """Its validation metric, turned so that more is better."""


Retrain = Callable[[Architecture, str], Retrained]
"""It also gets its stage's name."""


@dataclass
class Contest:
    """The trained networks, of which `copies` are kept."""

    members: list[Retrained]
    stock: Retrained | None
    copies: int

    @property
    def ranked(self) -> list[Retrained]:
        return sorted(self.members, key=lambda each: -each.merit)

    @property
    def kept(self) -> list[Retrained]:
        return [self.stock] if self.stock and self.stock.merit > self.ranked[0].merit else self.ranked[: self.copies]


def check(problem: Problem) -> None:
    recipe, chosen = problem.retraining, problem.settings.shortlist
    if recipe.epochs:
        if problem.splits(recipe)[1] is None and recipe.keep_best:
            raise InputError("retrain.valid_fraction=0 leaves nothing to validate on.")
    elif chosen.size > 1 and (chosen.combine == "vote" or chosen.selection == "adaptive"):
        raise InputError("A voting or adaptive shortlist trains its members, so retrain.epochs must be above 0.")


def validate(problem: Problem, model: nn.Module) -> Evaluation | None:
    split = problem.splits(problem.retraining)[1]
    return None if split is None else problem.fitter.evaluate(model, problem.task, split).evaluation()


def contest(problem: Problem, ranking: Ranking, retrain: Retrain, has_stock: bool) -> Contest:
    """Under `budget.time`, each network gets an equal share."""
    stock, size = problem.stock if has_stock else None, problem.settings.shortlist.size
    with problem.clock.limited(size / (size + bool(stock))):
        members = _members(problem, ranking, retrain)
    return Contest(members, retrain(stock, "retrain-stock") if stock else None, problem.sizer.copies)


def _members(problem: Problem, ranking: Ranking, retrain: Retrain) -> list[Retrained]:
    """The best architecture, or a shortlist in the order of its selection."""
    numbers, size = count(1), problem.settings.shortlist.size

    @cache
    def retrained(index: int) -> Retrained:
        number = next(numbers)
        with problem.clock.limited(1 / max(1, size + 1 - number)):
            return retrain(ranking.architectures[index], f"retrain-{number}" if size > 1 else "retrain")

    return [retrained(index) for index in _select(problem, ranking, lambda index: retrained(index).merit)]


def _select(problem: Problem, ranking: Ranking, merit: Callable[[int], float]) -> list[int]:
    chosen, architectures = problem.settings.shortlist, ranking.architectures
    if chosen.size == 1 or chosen.selection == "top":
        return list(range(min(chosen.size, len(architectures))))
    if chosen.selection == "adaptive":
        return shortlist(architectures, ranking.scores, chosen.size, merit)
    rng = np.random.default_rng([_SELECTION, problem.settings.seed])
    indices, filled = diverse_m_best(architectures, ranking.scores, chosen.size, chosen.diversity, rng)
    if filled:
        delta = chosen.diversity.delta
        log.warning(f"diversity.delta={delta:g} leaves too few: {filled} of the shortlist are the best of the rest.")
    return indices
