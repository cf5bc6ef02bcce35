"""Training the chosen architectures from scratch, at their deployed size."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from torch import nn

from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError
from lnas.core.shortlist import shortlist
from lnas.core.summary import Evaluation, Member, oriented
from lnas.methods.choosing import Ranking
from lnas.methods.problem import Problem
from lnas.nn.network import Network
from lnas.training.classifier import Classifier, seed_torch
from lnas.training.progress import StageBar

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


def check(problem: Problem) -> None:
    recipe, chosen = problem.retraining, problem.settings.shortlist
    if recipe.epochs:
        if problem.splits(recipe)[1] is None and recipe.keep_best:
            raise InputError("retrain.valid_fraction=0 leaves nothing to validate on.")
    elif chosen.size > 1 and (chosen.combine == "vote" or chosen.selection == "adaptive"):
        raise InputError("A voting or adaptive shortlist trains its members, so retrain.epochs must be above 0.")


def train(problem: Problem, stage: str, build: Callable[[], Network]) -> Classifier:
    settings, recipe = problem.settings, problem.retraining
    seed_torch(settings.seed)
    module = Classifier(build(), problem.task, recipe, settings.seed, settings.compile)
    bars = [StageBar(stage.capitalize())] if problem.shows_progress else []
    problem.fitter.fit(stage, module, *problem.splits(recipe), bars, max_epochs=recipe.epochs)
    return module


def validate(problem: Problem, model: nn.Module) -> Evaluation | None:
    split = problem.splits(problem.retraining)[1]
    return None if split is None else problem.fitter.evaluate(model, problem.task, split).evaluation()


def retrain(problem: Problem, ranking: Ranking) -> list[Retrained]:
    """The best architecture, or a shortlist, in the order of its selection."""
    sizer, recipe, stages = problem.sizer, problem.retraining, list[str]()

    @cache
    def retrained(index: int) -> Retrained:
        architecture = ranking.architectures[index]
        size = sizer.size_for(architecture)
        member = Member(architecture=architecture, **size._asdict(), **sizer.cost(architecture, size)._asdict())
        if not recipe.epochs:
            return Retrained(member.updated(valid=None))
        stages.append(f"retrain-{len(stages) + 1}" if problem.settings.shortlist.size > 1 else "retrain")
        build = partial(problem.space.network, architecture, problem.task, size, recipe.auxiliary_weight > 0)
        module = train(problem, stages[-1], build)
        valid, metric = validate(problem, module), problem.task.metric
        module.executor.programs.clear()  # The next member needs their memory.
        value = valid.metrics[metric]["value"] if valid and metric in valid.metrics else None
        return Retrained(member.updated(valid=value), stages[-1], module, valid, oriented(metric, value or 0.0))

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
