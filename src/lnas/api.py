"""The way in. Each call becomes a Request, which `carry_out` takes to `lnas.pipeline`. So does the command line's."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn

from lnas import pipeline
from lnas.core.architecture import Architecture
from lnas.data.sources import as_data
from lnas.data.transforms import own_randomness
from lnas.methods import measuring, planning
from lnas.methods.base import Search, given_architecture
from lnas.result import Result
from lnas.runs import build, folders, keywords
from lnas.runs.launch import launch
from lnas.runs.obedience import require_obeyed
from lnas.runs.request import Request
from lnas.spaces.base import Space
from lnas.spaces.pretrained import LARGEST_SIDE, PretrainedSpace
from lnas.studies import front
from lnas.studies.base import Study
from lnas.training.watchers import Loggers


def search(
    data: Any,
    space: str | Space | None = None,
    method: str | Search | Study | None = None,
    budget: Any = None,
    seed: int = 0,
    folder: str | Path | None = None,
    *,
    architecture: str | Path | Architecture | None = None,
    callbacks: Sequence[pl.Callback] = (),
    logger: Loggers = None,
    **settings: Any,
) -> Result:
    """Search for an architecture, retrain it, test it and export it.

    Args:
        data: A folder or an `.npz` file, `(images, labels)` as arrays or tensors, a Dataset or a LightningDataModule.
            To set how it is read or augmented, give a `Folder`, `Npz` or `Arrays`.
        space: `darts` (the default), `nb201`, `pnas`, `dense`, `mobilenet` or `gnn`, each at a size that a CPU
            searches in minutes; `pretrained`; or `device`, the default under a budget of latency, bytes or time. An
            object such as `DartsSpace(channels=8)` or `PretrainedSpace(model=...)` is taken as it is.
        method: `shapley` (the default), `darts`, `pnas`, `divs_evolution` (the default in `device`), `regularised`,
            `random`, `naswot` or `compare`, or an object with its settings, such as `ShapleyNas(permutations=48)`.
        budget: Hard limits, such as `{"params": "50k"}` or `{"latency": "1ms", "bytes": "200kB", "time": "5m"}`.
        seed: Of the search and the training. The data's splits have their own.
        folder: Where the run is kept, by default a new one under `outputs/`. The same call on the same folder
            continues an interrupted run, or returns a finished one. Other data or settings are refused.
        architecture: Retrain this one and skip the search: a published name, a file, a run's folder or its text.
        callbacks: Lightning callbacks, for the supernet's training and the retraining.
        logger: Lightning loggers, or a function such as `CSVLogger` that makes one for each stage.
        **settings: The fields of `Settings`, as in `metric="auc"` or `retrain={"epochs": 50}`.

    Returns:
        The architecture, its metrics and the trained model.

    Raises:
        InputError: For wrong data or settings, before anything trains.
    """
    settings |= {"seed": seed} | ({} if budget is None else {"budget": budget})
    # Names and defaults become objects: without any, `ShapleyNas` of methods/supernet_search.py in a `DartsSpace`.
    objects = keywords.objects_of(data, space, method, architecture, callbacks, logger, settings)
    # The config describes those objects. It is stored, and compared with that of a run that the folder already holds.
    request = Request(keywords.config_of(objects), _or_new(folder), typed=keywords.typed(settings), objects=objects)
    return carry_out(request.continued())


def prune(model: nn.Module, data: Any, budget: Any = None, **options: Any) -> Result:
    """Cut a trained module of your own to a budget by its Shapley values, fine-tune the cut and export it.

    The module is left as it is. `result.shapley_values` has the values and `result.model` is the cut.

    Args:
        model: One that `torch.fx` can trace. It takes the images as `data` gives them, from 0 to 1 unless they are a
            Dataset's own tensors, and gives a logit for each class.
        data: As for `search`.
        budget: As for `search`.
        **options: The other arguments of `search`. `retrain={"epochs": 0}` only values the parts and chooses the cut.
    """
    data = as_data(data).up_to(LARGEST_SIDE)
    return search(data, PretrainedSpace(model=model, shape=data.task.shape), budget=budget, **options)  # type: ignore[arg-type]


def carry_out(request: Request) -> Result:
    """Check everything, record the run, and finish it."""
    if (ranks := build.ranks_to_start(request)) > 1:
        launch(partial(carry_out, request), ranks, request.folder)
        return Result.open(request.folder, request.objects)
    # A run seeds the global generators, which a notebook's next cell should not notice.
    with own_randomness(), torch.enable_grad():
        method, problem = build.prepare(request)  # The problem has the data, the space, the settings and the folder.
        require_obeyed(request, method, problem)  # Refuses a setting that would have no effect.
        with folders.claimed(problem.store, is_new=not request.resumes):
            problem = measuring.calibrated(problem, given_architecture(method))  # For milliseconds or bytes.
            if isinstance(method, Study):
                method.check(problem)
                folders.record(request, problem)
                summary = method.run(problem)
            else:
                pipeline.check(method, problem)
                method, problem = planning.planned(method, problem)  # For a budget of time.
                folders.record(request, problem)
                summary = (front.run if problem.settings.budget.listed else pipeline.run)(method, problem)
    problem.cluster.leave()
    return Result.of(summary, problem.store.folder, request.objects)


def load(folder: str | Path, *, data: Any = None, space: Space | None = None) -> Result:
    """Open a finished run of either interface and any release.

    A run's settings name Python classes, which this imports. Open only runs whose source you trust.

    Args:
        folder: The run's.
        data: Needed only for a model whose transforms are code in a Dataset or LightningDataModule given from Python.
        space: Needed only if the run's space, or one of its operations, cannot be imported by its name.
    """
    return Result.open(Path(folder).expanduser().absolute(), keywords.given(data=data, space=space))


def resume(folder: str | Path, data: Any = None, **changes: Any) -> Result:
    """Continue a run of either interface with the settings that it stored.

    Args:
        folder: The run's.
        data: Needed if it was given in memory, or has moved.
        **changes: `hardware`, `compile`, `progress`, `export`, `callbacks` and `logger` may change. Give `space` or
            `method` again if they cannot be imported by their names.
    """
    wanted, objects = keywords.changes_of(data, changes)
    request = Request.resumed(Path(folder).expanduser().absolute(), wanted, keywords.typed(wanted))
    return carry_out(request.with_objects(objects))


def reuse(source: str | Path, data: Any = None, folder: str | Path | None = None, **changes: Any) -> Result:
    """Make another model from a finished search, in a new folder.

    Args:
        source: The folder of the run whose search and settings are taken over.
        data: Needed if it was given in memory, or has moved.
        folder: As for `search`.
        **changes: Those of `resume`, and also `budget`, `retrain`, `screen` and `shortlist`.
    """
    wanted, objects = keywords.changes_of(data, changes)
    request = Request.reused(Path(source).expanduser().absolute(), wanted, keywords.typed(wanted), _or_new(folder))
    return carry_out(request.with_objects(objects).continued())


def finetune(
    source: str | Path,
    data: Any,
    folder: str | Path | None = None,
    *,
    space: Space | None = None,
    callbacks: Sequence[pl.Callback] = (),
    logger: Loggers = None,
    **settings: Any,
) -> Result:
    """Go on training a finished run's model on other images, of the same classes or of others, in a new folder.

    Args:
        source: The run's folder, which is left as it is.
        data: As for `search`. Its images are scaled to the model's size.
        folder: As for `search`.
        space: Needed only if the run's space cannot be imported by its name.
        callbacks: As for `search`.
        logger: As for `search`.
        **settings: As for `search`.
    """
    objects = keywords.objects_of(data, None, None, None, callbacks, logger, dict(settings))
    source, typed = Path(source).expanduser().absolute(), keywords.typed(settings)
    config = keywords.config_of(objects)
    request = Request.finetuned(source, config, typed, _or_new(folder))
    given = {name: objects[name] for name in ("data", "callbacks", "logger")} | keywords.given(space=space)
    return carry_out(request.with_objects(given).continued())


def _or_new(folder: str | Path | None) -> Path:
    return Path(folder or f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S-%f}").expanduser().absolute()
