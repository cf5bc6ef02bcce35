"""Settings that are valid by themselves, but that this run could not obey."""

import logging
from collections.abc import Iterator
from functools import reduce
from typing import Any

from lnas.cli.job import Job
from lnas.core.errors import InputError
from lnas.engine.executor import UNSUITED
from lnas.methods.base import Given, Method
from lnas.methods.candidates import CandidateSearch
from lnas.methods.compare import Compare
from lnas.methods.context import Run
from lnas.methods.studies import Study
from lnas.methods.supernet_search import FirstOrderDarts, ShapleyNas, SupernetSearch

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
_OF_OTHER_METHODS = {
    ShapleyNas: ("pnas.", "darts."),
    FirstOrderDarts: ("pnas.", "shapley."),
    CandidateSearch: ("shapley.", "darts."),
    Given: ("shapley.", "darts.", "pnas.", "search.", "trainer."),
}


def require_obeyed(job: Job, method: Method, run: Run) -> None:
    """A stored run's settings were accepted when it started, so only those that were typed now are questioned."""
    is_engine = run.data.modality == "images" and run.cluster.device.type == "cpu"
    if run.settings.compile is True and not (is_engine and run.settings.hardware.is_32_bit):
        raise InputError(UNSUITED)
    is_new = not (job.resumes or job.source)
    asked = [(key, why) for key, why in _unobeyed(method, run) if is_new or key in job.typed]
    # An experiment holds settings for its own method, and stays usable with any other.
    asked += [(key, why) for key, why in _unobeyed_if_typed(method, run) if key in job.typed]
    # Where the setting that turns another off is typed too, as in a sweep over it, that is what was asked for.
    dormant = [] if job.resumes else [each for each in _dormant(run) if each[0] in job.typed]
    asked += [(key, why) for key, switch, why in dormant if switch not in job.typed]
    if asked:
        raise InputError("\n".join(f"{key}={_value(job, key)} cannot be obeyed: {why}." for key, why in asked))
    for key, _, why in dormant:
        log.warning(f"{key} has no part in this run: {why}.")
    # One command may serve several methods, as in a sweep, so these are named and not refused.
    sections = next((sections for kind, sections in _OF_OTHER_METHODS.items() if isinstance(method, kind)), ())
    if is_new and (idle := [key for key in job.typed if key.startswith(sections)]):
        log.warning(f"Settings of another method have no part in this run: {', '.join(idle)}.")


def _unobeyed(method: Method, run: Run) -> Iterator[tuple[str, str]]:
    s, trainer, on_cpu = run.settings, run.settings.trainer, run.cluster.device.type == "cpu"
    yield from ((f"trainer.{name}", why) for name, why in _IDLE_IN_TRAINER.items() if trainer.get(name))
    for name in ("min_epochs", "min_steps"):
        if trainer.get(name) and not trainer.get("max_time"):
            yield f"trainer.{name}", "only trainer.max_time ends a search early. Set trainer.max_epochs"
    if trainer.get("sync_batchnorm") and on_cpu and run.cluster.world > 1:
        yield "trainer.sync_batchnorm", "PyTorch does that only on GPUs"
    if trainer.get("gradient_clip_algorithm") and not s.search.clip and not trainer.get("gradient_clip_val"):
        yield "trainer.gradient_clip_algorithm", "search.clip=0 turns clipping off"
    if on_cpu and s.hardware.precision in (16, "16-mixed"):
        yield "hardware.precision", "on a CPU, Lightning has only bf16-mixed"
    if isinstance(method, SupernetSearch) and s.search.auxiliary_weight and s.screen.size == 1:
        yield "search.auxiliary_weight", "a supernet has no auxiliary head"
    if run.data.modality == "graphs":
        for section in ("search", "retrain"):
            names = [name for name in ("cutout", "jitter", "auxiliary_weight") if getattr(getattr(s, section), name)]
            yield from ((f"{section}.{name}", "it is for images") for name in names)
    if s.export.onnx is True and (why := _no_export(method, run)):
        yield "export.onnx", why


def _unobeyed_if_typed(method: Method, run: Run) -> Iterator[tuple[str, str]]:
    if run.settings.screen.size > 1 and isinstance(method, CandidateSearch | Given):
        yield "screen.size", "a screen checks a supernet's choice, and this method has none"
    if run.settings.evaluator.queries and isinstance(method, SupernetSearch | Given):
        yield "evaluator.queries", "this method evaluates no candidates"
    if run.settings.evaluator.score and not run.table:
        yield "evaluator.score", "it names a column of evaluator.path, which is not set"
    if run.settings.export.pt2 and (why := _no_export(method, run)):
        yield "export.pt2", why
    if run.settings.search.image_size and run.data.modality == "graphs":
        yield "search.image_size", "it is for images"


def _no_export(method: Method, run: Run) -> str | None:
    if run.data.modality == "graphs":
        return "models of graphs are not exported"
    if run.settings.retrain.epochs == 0:
        return "retrain.epochs=0 trains no model"
    if isinstance(method, Study) and not isinstance(method, Compare):
        return "a study delivers no model. Retrain its cell with architecture=<its folder>"
    return None


def _dormant(run: Run) -> Iterator[tuple[str, str, str]]:
    """Each setting that another one turns off, with that other one and the reason."""
    s = run.settings
    if s.screen.size == 1:
        yield "screen.epochs", "screen.size", "a screen needs screen.size above 1"
    if s.shortlist.size == 1:
        for name in ("combine", "selection"):
            yield f"shortlist.{name}", "shortlist.size", "a shortlist needs shortlist.size above 1"
    if not s.budget:
        yield "budget.cut", "budget.params", "there is no budget to meet"
    if s.trainer.get("max_epochs"):
        yield "search.steps", "trainer.max_epochs", "it counts only where trainer.max_epochs is null"
    if s.shapley.sampling == "exact":
        for name in ("permutations", "threshold", "reach", "pooling"):
            yield f"shapley.{name}", "shapley.sampling", "shapley.sampling=exact scores every coalition"


def _value(job: Job, key: str) -> Any:
    return reduce(dict.__getitem__, key.split("."), job.config)
