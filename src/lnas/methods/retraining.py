"""Training the chosen architectures from scratch, and reading the test split once."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
from torch import nn

from lnas.core.architecture import Architecture
from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError
from lnas.core.shortlist import shortlist
from lnas.methods.context import Record, Run
from lnas.methods.settings import Retrain
from lnas.nn.network import Network
from lnas.nn.vote import vote
from lnas.report import export
from lnas.spaces.budget import Sizer
from lnas.training.classifier import Classifier, seed_torch
from lnas.training.progress import StageBar

log = logging.getLogger(__name__)

AUTOMATIC_STEPS, AUTOMATIC_EPOCHS = 1200, (20, 300)
SHORTLIST_VALIDATION = 0.1
_SELECTION = 22


def recipe_of(run: Run) -> Retrain:
    """With a number for `epochs`, and with a validation split if a shortlist has to be ranked by one."""
    recipe, chosen = run.settings.retrain, run.settings.shortlist
    if chosen.size > 1 and not recipe.valid_fraction and (chosen.combine == "best" or chosen.selection == "adaptive"):
        recipe = replace(recipe, valid_fraction=SHORTLIST_VALIDATION)
    if recipe.epochs == "auto":
        recipe = replace(recipe, epochs=run.epochs_for(AUTOMATIC_STEPS, recipe, AUTOMATIC_EPOCHS))
    return recipe


def check(run: Run) -> None:
    s, recipe = run.settings, recipe_of(run)
    if recipe.epochs:
        run.splits(recipe, "retrain", validated=recipe.keep_best)
        export.wants_onnx(s.export.onnx)
    elif s.shortlist.size > 1 and (s.shortlist.combine == "vote" or s.shortlist.selection == "adaptive"):
        raise InputError("A voting or adaptive shortlist trains its members, so retrain.epochs must be above 0.")


def train(run: Run, stage: str, build: Callable[[], Network]) -> Classifier:
    s, recipe = run.settings, recipe_of(run)
    seed_torch(s.seed)
    module = Classifier(build(), run.data.task, recipe, s.seed, s.compile)
    bars = [StageBar(stage.capitalize())] if run.shows_progress else []
    run.fitter.fit(stage, module, *run.splits(recipe, "retrain", False), bars, max_epochs=recipe.epochs)
    return module


def validate(run: Run, model: nn.Module) -> float | None:
    valid = run.splits(recipe_of(run), "retrain", False)[1]
    return None if valid is None else run.fitter.evaluate(model, run.data.task, valid)["metric"]


def measure(run: Run, model: nn.Module) -> Record:
    """The one place that reads the test split."""

    def scores() -> Record:
        data = run.data
        test = {} if data.test is None else run.fitter.evaluate(model, data.task, data.test)
        details = {"top5": test.get("top5"), "test_examples": test.get("examples"), "confusion": test.get("confusion")}
        return {"test": test.get("metric"), "classes": data.task.classes, **details}

    return run.stage("test", scores) | {"measured": "retraining", "epochs": recipe_of(run).epochs}


def deliver(run: Run, sizer: Sizer, architectures: Sequence[Architecture], scores: Sequence[float]) -> Record:
    """Shortlist, retrain, test and export. The architectures come best first."""
    s, recipe, size_of = run.settings, recipe_of(run), cache(sizer.size_for)
    modules: dict[int, Classifier] = {}
    stages: dict[int, str] = {}

    @cache
    def trained(index: int) -> float | None:
        architecture = architectures[index]
        stages[index] = f"retrain-{len(modules) + 1}" if s.shortlist.size > 1 else "retrain"
        build = partial(run.space.network, architecture, sizer.task, size_of(architecture), recipe.auxiliary_weight > 0)
        modules[index] = module = train(run, stages[index], build)
        valid = validate(run, module)
        module.executor.programs.clear()
        return valid

    def describe(index: int) -> Record:
        architecture, size = architectures[index], size_of(architectures[index])
        valid = trained(index) if recipe.epochs else None
        return {
            "architecture": str(architecture),
            **size._asdict(),
            **sizer.cost(architecture, size)._asdict(),
            "valid": valid,
        }

    members = {index: describe(index) for index in _select(run, architectures, scores, trained)}
    kept = sorted(members, key=lambda index: -(members[index]["valid"] or 0))[: sizer.copies]
    result = members[kept[0]] | {"test": None, "measured": None}
    result |= {name: sum(members[index][name] for index in kept) for name in ("params", "macs")}
    if s.shortlist.size > 1:
        result["shortlist"] = [member | {"kept": index in kept} for index, member in members.items()]
    if recipe.epochs:
        voting = vote([modules[index] for index in kept], sizer.task.multilabel)
        if len(kept) > 1:
            result["valid"] = validate(run, voting)
        result |= measure(run, voting)
        if run.cluster.leads and run.data.modality == "images":
            parts = [members[index] | {"stage": stages[index]} for index in kept]
            export.write_description(run.folder, sizer.task, run.data.centre_crop, parts)
            model, onnx = vote([modules[index].network for index in kept]), export.wants_onnx(s.export.onnx)
            export.write_model(
                run.folder, model, sizer.task, s.export.pt2, onnx and (s.export.pt2 or s.export.onnx is True)
            )
    return result


def _select(
    run: Run, architectures: Sequence[Architecture], scores: Sequence[float], trained: Callable[[int], float | None]
) -> list[int]:
    s = run.settings
    if s.shortlist.size == 1 or s.shortlist.selection == "top":
        return list(range(min(s.shortlist.size, len(architectures))))
    if s.shortlist.selection == "adaptive":
        return shortlist(architectures, scores, s.shortlist.size, lambda index: trained(index) or 0.0)
    rng = np.random.default_rng([_SELECTION, s.seed])
    indices, filled = diverse_m_best(architectures, scores, s.shortlist.size, s.diversity, rng)
    if filled:
        log.warning(
            f"diversity.delta={s.diversity.delta:g} leaves too few: {filled} of the shortlist are the best of the rest."
        )
    return indices
