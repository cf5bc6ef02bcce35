"""Training the chosen architectures from scratch, and reading the test split once."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from lnas.core.architecture import Architecture
from lnas.core.diversity import diverse_m_best
from lnas.core.errors import InputError
from lnas.core.shortlist import shortlist
from lnas.data.base import Split
from lnas.data.batches import Batches
from lnas.data.images import ImageData
from lnas.data.views import Sample
from lnas.methods.context import Record, Run
from lnas.methods.settings import Retrain
from lnas.nn.network import Network
from lnas.nn.vote import vote
from lnas.report import export
from lnas.spaces.budget import Sizer
from lnas.training.checkpoints import fingerprint
from lnas.training.classifier import Classifier, seed_torch
from lnas.training.progress import StageBar

log = logging.getLogger(__name__)

AUTOMATIC_STEPS, AUTOMATIC_EPOCHS = 1200, (20, 300)
SHORTLIST_VALIDATION = 0.1
CHECKED_IMAGES = 64
"""How many real images each export is compared on."""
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
    return _validation(run, model).get("metric")


def _validation(run: Run, model: nn.Module) -> Record:
    valid = run.splits(recipe_of(run), "retrain", False)[1]
    return {} if valid is None else run.fitter.evaluate(model, run.data.task, valid)


def measure(run: Run, model: nn.Module) -> Record:
    """The one place that reads the test split."""

    def scores() -> Record:
        data = run.data
        test = {} if data.test is None else run.fitter.evaluate(model, data.task, data.test)
        details = {"top5": test.get("top5"), "test_examples": test.get("examples"), "confusion": test.get("confusion")}
        return {"test": test.get("metric"), "classes": data.task.classes, "majority": test.get("majority"), **details}

    return run.stage("test", scores, depends=fingerprint(model)) | {
        "measured": "retraining",
        "epochs": recipe_of(run).epochs,
    }


def deliver(run: Run, sizer: Sizer, architectures: Sequence[Architecture], scores: Sequence[float]) -> Record:
    """Shortlist, retrain, test and export, or do what is left of that. The architectures come best first."""
    s, recipe, size_of = run.settings, recipe_of(run), cache(sizer.size_for)
    modules: dict[int, Classifier] = {}
    stages: dict[int, str] = {}
    validations: dict[int, Record] = {}

    @cache
    def trained(index: int) -> float | None:
        architecture = architectures[index]
        stages[index] = f"retrain-{len(modules) + 1}" if s.shortlist.size > 1 else "retrain"
        build = partial(run.space.network, architecture, sizer.task, size_of(architecture), recipe.auxiliary_weight > 0)
        modules[index] = module = train(run, stages[index], build)
        validations[index] = _validation(run, module)
        module.executor.programs.clear()
        return validations[index].get("metric")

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
    result: Record = members[kept[0]] | {"test": None, "measured": None, "warnings": list(run.data.warnings)}
    result |= dict.fromkeys(("valid_examples", "test_examples", "majority"))
    result |= {name: sum(members[index][name] for index in kept) for name in ("params", "macs")}
    if s.shortlist.size > 1:
        result["shortlist"] = [member | {"kept": index in kept} for index, member in members.items()]
    if recipe.epochs:
        voting = vote([modules[index] for index in kept], sizer.task.multilabel)
        valid = _validation(run, voting) if len(kept) > 1 else validations[kept[0]]
        result |= {"valid": valid.get("metric"), "valid_examples": valid.get("examples")} | measure(run, voting)
        if result["test"] is None:
            result["majority"] = valid.get("majority")
        if run.cluster.leads and isinstance(run.data, ImageData):
            parts = [members[index] | {"stage": stages[index]} for index in kept]
            networks = vote([modules[index].network for index in kept])
            result["warnings"] += _export(run, run.data, networks, voting, parts)
    return result


def _export(run: Run, data: ImageData, model: nn.Module, tested: nn.Module, members: list[Record]) -> list[str]:
    """The warnings. `tested` is `model` as it was measured, which may be on the CPU engine."""
    wanted = run.settings.export
    names = [export.PT2] * wanted.pt2
    names += [export.ONNX] * (export.wants_onnx(wanted.onnx) and (wanted.pt2 or wanted.onnx is True))
    train, valid = run.splits(recipe_of(run), "retrain", False)
    reference = partial(_reference, run, tested, train if valid is None else valid)
    return export.write_model(run.folder, model, data.preprocessing, members, names, reference)


def _reference(run: Run, tested: nn.Module, split: Split) -> export.Reference:
    device = run.cluster.device
    tested.to(device).eval()
    batches = Batches(Sample(split, CHECKED_IMAGES), run.data.batch_size, train=False, device=device)
    with torch.no_grad():
        inputs, logits = zip(*((images.cpu(), tested(images).cpu()) for images, _ in batches), strict=True)
    tested.cpu()
    # A GPU's convolutions round their inputs to ten bits.
    return export.Reference(torch.cat(inputs), torch.cat(logits), 1e-3 if device.type == "cpu" else 2e-2)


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
