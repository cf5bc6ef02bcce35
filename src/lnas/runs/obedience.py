"""Settings that are valid by themselves, but that this run could not obey."""

import logging
from collections.abc import Iterator

from lnas.core.errors import InputError
from lnas.engine.executor import UNSUITED
from lnas.methods.base import Given, Search
from lnas.methods.candidates import CandidateSearch
from lnas.methods.naswot import Naswot
from lnas.methods.problem import Problem
from lnas.methods.supernet_search import FirstOrderDarts, ShapleyNas, SupernetSearch
from lnas.runs.config import at
from lnas.runs.request import Request
from lnas.studies.base import Study
from lnas.studies.compare import Compare

Method = Search | Study
log = logging.getLogger(__name__)

_IDLE_IN_TRAINER = {
    "default_root_dir": "a run writes to hydra.run.dir",
    "fast_dev_run": "it would leave nothing to choose by. Use trainer.max_epochs and trainer.limit_train_batches",
    "inference_mode": "Lightning does not use it while it fits",
    "limit_predict_batches": "the Trainer does not predict",
    "limit_test_batches": "the whole test split is always read",
    "model_registry": "a run keeps its own checkpoints",
    "overfit_batches": "every epoch draws new batches. Use search.subsample",
}
_SIZING = ("retrain.channels", "retrain.cells", "budget.cut")
_OF_RIVALS = ("shapley.pooling", "shapley.renormalise", "shapley.smoothing")
_OF_OTHER_METHODS = {
    ShapleyNas: ("pnas.", "darts."),
    FirstOrderDarts: ("pnas.", "shapley."),
    CandidateSearch: ("shapley.", "darts."),
    Given: ("shapley.", "darts.", "pnas.", "search.", "trainer."),
    Search: ("shapley.", "darts.", "pnas."),
}


def require_obeyed(request: Request, method: Method, problem: Problem) -> None:
    """A stored run's settings were accepted when it started, so only those that were typed now are questioned."""
    on_cpu = problem.cluster.device.type == "cpu"
    has_engine = problem.settings.hardware.is_32_bit if on_cpu else problem.cluster.world_size == 1
    if problem.settings.compile is True and not (has_engine and problem.data.modality == "images"):
        raise InputError(UNSUITED)
    if isinstance(method, Study) and problem.space.inherits:
        raise InputError("A study trains its networks from scratch, so it cannot run in space=pretrained.")
    if isinstance(method, Study) and (problem.settings.budget.time or problem.settings.budget.listed):
        raise InputError("A study compares equal efforts at one budget, so it takes neither budget.time nor a list.")
    is_new = not (request.resumes or request.source)
    asked = [(key, why) for key, why in _unobeyed(method, problem) if is_new or key in request.typed]
    # An experiment holds settings for its own method, and stays usable with any other.
    asked += [(key, why) for key, why in _unobeyed_if_typed(method, problem) if _is_asked(request, key)]
    # Where the setting that turns another off is typed too, as in a sweep over it, that is what was asked for.
    dormant = [] if request.resumes else [each for each in _dormant(method, problem) if each[0] in request.typed]
    asked += [(key, why) for key, switch, why in dormant if switch not in request.typed]
    if asked:
        raise InputError("\n".join(f"{key}={at(request.config, key)} cannot be obeyed: {why}." for key, why in asked))
    for key, _, why in dormant:
        log.warning(f"{key} has no part in this run: {why}.")
    # One command may serve several methods, as in a sweep, so these are named and not refused.
    sections = next((sections for kind, sections in _OF_OTHER_METHODS.items() if isinstance(method, kind)), ())
    if is_new and (idle := [key for key in request.typed if key.startswith(sections)]):
        log.warning(f"Settings of another method have no part in this run: {', '.join(idle)}.")


def _is_asked(request: Request, key: str) -> bool:
    return key in request.typed and bool(at(request.config, key))


def _unobeyed(method: Method, problem: Problem) -> Iterator[tuple[str, str]]:
    settings, trainer, on_cpu = problem.settings, problem.settings.trainer, problem.cluster.device.type == "cpu"
    yield from ((f"trainer.{name}", why) for name, why in _IDLE_IN_TRAINER.items() if trainer.get(name))
    for name in ("min_epochs", "min_steps"):
        if trainer.get(name) and not trainer.get("max_time"):
            yield f"trainer.{name}", "only trainer.max_time ends a search early. Set trainer.max_epochs"
    if trainer.get("sync_batchnorm") and on_cpu and problem.cluster.world_size > 1:
        yield "trainer.sync_batchnorm", "PyTorch does that only on GPUs"
    if trainer.get("gradient_clip_algorithm") and not settings.search.clip and not trainer.get("gradient_clip_val"):
        yield "trainer.gradient_clip_algorithm", "search.clip=0 turns clipping off"
    if on_cpu and settings.hardware.precision in (16, "16-mixed"):
        yield "hardware.precision", "on a CPU, Lightning has only bf16-mixed"
    if isinstance(method, SupernetSearch) and settings.search.auxiliary_weight and settings.screen.size == 1:
        yield "search.auxiliary_weight", "a supernet has no auxiliary head"
    if problem.data.modality == "graphs":
        for section in ("search", "retrain"):
            names = [
                name for name in ("cutout", "jitter", "auxiliary_weight") if getattr(getattr(settings, section), name)
            ]
            yield from ((f"{section}.{name}", "it is for images") for name in names)
    if problem.space.is_sized:
        for section in ("search", "retrain"):
            names = [name for name in ("auxiliary_weight", "drop_path") if getattr(getattr(settings, section), name)]
            yield from ((f"{section}.{name}", f"it is not for space={problem.space.name}") for name in names)
    if problem.looks_up and not method.needs_data and settings.metric not in ("auto", "accuracy"):
        yield "metric", "a table holds only accuracies"
    if settings.export.onnx is True and (why := _no_export(method, problem)):
        yield "export.onnx", why
    if settings.export.int8 and not settings.budget.is_measured and (why := _no_export(method, problem)):
        yield "export.int8", why
    if settings.export.int8 and settings.export.onnx is False:
        yield "export.int8", "it quantises model.onnx, which export.onnx=false turns off"


def _unobeyed_if_typed(method: Method, problem: Problem) -> Iterator[tuple[str, str]]:
    if problem.settings.screen.size > 1 and isinstance(method, CandidateSearch | Naswot | Given):
        yield "screen.size", "a screen checks a supernet's choice, and this method has none"
    if problem.space.is_sized:
        yield from ((key, f"in space={problem.space.name}, the budget and the search set the size") for key in _SIZING)
    if problem.space.inherits:
        yield from ((key, "it is for a supernet of rival operations") for key in _OF_RIVALS)
    if not isinstance(method, CandidateSearch | Study):
        yield "evaluator.queries", "this method has no such limit on its candidates"
    if problem.settings.evaluator.score and not problem.table:
        yield "evaluator.score", "it names a column of evaluator.path, which is not set"
    if problem.settings.export.pt2 and (why := _no_export(method, problem)):
        yield "export.pt2", why
    if problem.settings.search.image_size and problem.data.modality == "graphs":
        yield "search.image_size", "it is for images"


def _no_export(method: Method, problem: Problem) -> str | None:
    if problem.data.modality == "graphs":
        return "models of graphs are not exported"
    if problem.settings.retrain.epochs == 0:
        return "retrain.epochs=0 trains no model"
    if isinstance(method, Study) and not isinstance(method, Compare):
        return "a study delivers no model. Retrain its cell with architecture=<its folder>"
    return None


def _dormant(method: Method, problem: Problem) -> Iterator[tuple[str, str, str]]:
    """Each setting that another one turns off, with that other one and the reason."""
    settings = problem.settings
    if settings.screen.size == 1:
        yield "screen.epochs", "screen.size", "a screen needs screen.size above 1"
    if settings.shortlist.size == 1:
        for name in ("combine", "selection"):
            yield f"shortlist.{name}", "shortlist.size", "a shortlist needs shortlist.size above 1"
    if not settings.budget:
        yield "budget.cut", "budget.params", "there is no budget to meet"
    if settings.trainer.get("max_epochs"):
        yield "search.steps", "trainer.max_epochs", "it counts only where trainer.max_epochs is null"
    if isinstance(method, ShapleyNas) and method.sampling == "exact":
        for name in ("permutations", "threshold", "reach", "pooling"):
            yield f"shapley.{name}", "shapley.sampling", "shapley.sampling=exact scores every coalition"
