"""From a request to checked objects. A wrong setting is refused by the name that it has on the command line."""

import dataclasses
import inspect
import math
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pydantic
import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lnas.core import storage, targets
from lnas.core.clock import Clock
from lnas.core.distance import Diversity
from lnas.core.errors import InputError
from lnas.core.settings import STRICT, field_names, refusing, require_known
from lnas.core.targets import OPAQUE, TARGET
from lnas.data.adapter import adapt
from lnas.data.images import ImageData
from lnas.data.table import Table
from lnas.methods.base import Given, Search
from lnas.methods.evolution import RandomSearch
from lnas.methods.problem import Problem
from lnas.methods.settings import Pnas, Settings
from lnas.runs import slurm
from lnas.runs.config import Config, at, load, run_of
from lnas.runs.request import STARTS, Request
from lnas.serving.model import Served
from lnas.spaces.base import Space
from lnas.studies.base import Study
from lnas.training.cluster import Cluster
from lnas.training.fitting import RESERVED
from lnas.training.logs import without_notices
from lnas.training.origin import KEPT, Origin
from lnas.training.shapley import Shapley
from lnas.training.store import Store
from lnas.training.supernet import Darts
from lnas.training.watchers import Watchers

METHOD_SECTIONS = {"shapley": Shapley, "darts": Darts, "pnas": Pnas, "diversity": Diversity}
"""On the command line, these hold methods' settings apart from `method`, so that one experiment serves several."""
_SHARED = {"diversity": "diversity", "queries": "evaluator.queries", "proxy_epochs": "pnas.proxy_epochs"}
_SHARED |= {"architecture": "architecture"}
_OBJECTS = ("data", "space", "method", "callbacks", "logger")
_SPACES = {"images": "darts, nb201, mobilenet, pnas, dense, device or pretrained", "graphs": "gnn"}
_DATA = {"images": "digits, cifar10, cifar100, imagenet, imagenet16, folder or npz", "graphs": "cora or ppi"}


def ranks_to_start(request: Request) -> int:
    """The processes that this one has to start. 1 if it works alone, or if a launcher has started them all."""
    slurm.adopt_tasks()
    hardware = (request.objects.get("settings") or settings_of(request.config)).hardware
    return 1 if "WORLD_SIZE" in os.environ or hardware.num_nodes > 1 else len(hardware.resolve())


def prepare(request: Request) -> tuple[Search | Study, Problem]:
    """Joins the other ranks, and reads a table if there is one, but no images."""
    objects = objects_of(request.config, request.objects)
    data, space, method, settings = (objects[name] for name in ("data", "space", "method", "settings"))
    if earlier := request.folder if request.resumes else request.source:
        data.continue_from(storage.read_json(earlier / "run.json")["data"])
        space = space.kept_in(earlier)
    data = data.up_to(space.largest_side)
    if origin := _origin(request, earlier):
        if not isinstance(data, ImageData):
            raise InputError("finetune= is for images.")
        data = data.for_model(origin.preprocessing.shape, origin.seen)
        space = space if earlier else space.kept_in(run_of(origin.folder))
    watchers = Watchers(objects["callbacks"], objects["logger"], request.config)
    table = _table(settings, space.name)
    reads_data = method.needs_data or settings.evaluator.kind != "table" or settings.retrain.epochs != 0

    cluster = Cluster.join(settings.hardware)
    folder = cluster.broadcast(request.folder)  # Under torchrun, each rank made up a name of its own.
    in_sweep = cluster.broadcast((folder.parent / "multirun.yaml").exists())
    store = Store(
        folder,
        cluster,
        shared=folder.parent / "candidates" if in_sweep else None,
        begun=("search", "retrain") if request.resumes else ("search",) if request.source else (),
        exports_again=request.exports and cluster.broadcast((folder / "result.json").exists()),
    )
    watchers.check(folder)
    clock = Clock(request.started + (settings.budget.time or math.inf))
    return method, Problem(data, space, settings, store, table, watchers, reads_data, clock, origin=origin)


def _origin(request: Request, earlier: Path | None) -> Origin | None:
    source = request.config.get("finetune")
    return Origin(earlier / KEPT if earlier else Path(source)) if source else None


def objects_of(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, data, space, method, callbacks and logger: those that are given, and the rest from the config."""
    objects: dict[str, Any] = {"settings": given.get("settings") or settings_of(config)}
    objects |= {name: given[name] if name in given else _BUILDERS[name](config) for name in _OBJECTS}
    data, space = objects["data"], objects["space"]
    for name, kinds in (("space", (Space,)), ("method", (Search, Study))):
        if not isinstance(objects[name], kinds):
            named = name if name in given else f"{name}._target_"
            raise InputError(f"{named} must be of a subclass of {targets.name_of(kinds[0])}.")
    if space.modality != data.modality:
        raise InputError(
            f"space={space.name} is for {space.modality}, and the data holds {data.modality}. Choose "
            f"space={_SPACES[data.modality]} for this data, or data={_DATA[space.modality]} for this space."
        )
    return objects


def settings_of(config: Config) -> Settings:
    names = field_names(Settings)
    require_known(config, [*names, *_OBJECTS, *METHOD_SECTIONS, "architecture", "choices", *STARTS])
    for name, kind in METHOD_SECTIONS.items():  # A wrong one is refused even if this run's method does not read it.
        _checked(kind, config.get(name, {}), name)
    values = {name: config[name] for name in names if name in config}
    if "queries" in values.get("evaluator", {}):
        values["evaluator"] = dict(values["evaluator"])
        _checked(RandomSearch, {"queries": values["evaluator"].pop("queries")}, "evaluator")
    if "diversity" in config and isinstance(values.get("shortlist"), dict):
        values["shortlist"] = {"diversity": config["diversity"]} | values["shortlist"]
    return checked_settings(values)


def checked_settings(values: Config) -> Settings:
    for field in dataclasses.fields(Settings):  # type: ignore[arg-type]
        if dataclasses.is_dataclass(field.type) and isinstance(values.get(field.name), dict):
            require_known(values[field.name], field_names(field.type), f"{field.name}.")
    with refusing():
        settings = Settings(**values)
    _check_trainer(settings.trainer)
    return settings


def served(folder: Path, given: Mapping[str, Any]) -> Served:
    if not (folder / "model.json").exists():
        raise InputError(
            f"{folder} holds no model. Give a finished run that retrained on images, or for a study one of its parts."
        )
    config = load(run := run_of(folder))
    space = (given.get("space") or section(config, "space")).kept_in(run)
    return Served(folder, space, partial(_data_of, config, given, space.largest_side))


def _data_of(config: Config, given: Mapping[str, Any], side: int | None) -> Any:
    return (given.get("data") or adapt(section(config, "data"))).up_to(side)


def section(config: Config, name: str, values: Any = None) -> Any:
    """The object that one group of settings describes, or that `values` does in its name."""
    values = values or config.get(name)
    if not values:
        return None
    if not isinstance(values, dict):
        raise InputError(f"{name} must name a class, as in {name}.{TARGET}=package.Class, and not be {values!r}.")
    try:
        parameters = inspect.signature(targets.locate(values)).parameters.values()
    except (InputError, TypeError, ValueError) as error:
        remedy = f" From Python, give it again as `{name}`." if OPAQUE in values or "choices" not in config else ""
        raise InputError(f"{name}: {error}.{remedy}") from error
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        known, choice = [parameter.name for parameter in parameters], at(config, f"choices.{name}")
        if name == "data" and "path" in values and "path" not in known:
            raise InputError(
                f"data.path is not a setting of data={choice}. To read files, add data=folder or data=npz."
            )
        require_known(targets.keywords(values), known, f"{name}.", f"{name}={choice}" if choice else "")
    with refusing(f"{name}."):
        try:
            return targets.instantiate(values)
        except (InputError, pydantic.ValidationError):
            raise
        except Exception as error:  # A user's constructor may raise anything.
            raise InputError(f"{name} cannot be built. {type(error).__name__}: {error}") from error


def _method(config: Config) -> Any:
    method = section(config, "method", _with_sections(config, config.get("method")))
    if config.get("architecture") is None:
        return method
    if isinstance(method, Study):
        raise InputError("A study finds its own architectures, so it takes no architecture=.")
    return Given(architecture=config["architecture"])


def _with_sections(config: Config, method: Any) -> Any:
    """A method's description, with the settings that the command line keeps for it elsewhere."""
    if not (isinstance(method, dict) and TARGET in method):
        return method
    method = {name: _with_sections(config, value) for name, value in method.items()}  # A study has a search in it.
    try:
        parents = inspect.getmro(targets.locate(method))
    except (InputError, AttributeError):  # `section` says what is wrong.
        return method
    keys: dict[str, str] = {}
    for name, kind in METHOD_SECTIONS.items():
        if kind in parents and kind is not Diversity:
            keys |= {field: f"{name}.{field}" for field in field_names(kind)}
    # A user's own field may happen to have one of the shared names.
    for parent in filter(dataclasses.is_dataclass, parents):
        if parent.__module__.startswith("lnas."):  # type: ignore[union-attr]
            keys |= {field: key for field, key in _SHARED.items() if field in field_names(parent)}
    present = {field: key for field, key in keys.items() if key.rpartition(".")[2] in _parent(config, key)}
    return {field: at(config, key) for field, key in present.items()} | method


def _parent(config: Config, key: str) -> Config:
    return config.get(key.partition(".")[0], {}) if "." in key else config


def _callbacks(config: Config) -> list[Any]:
    """One description, or several in a list or by name."""
    described = config.get("callbacks") or []
    if isinstance(described, dict) and TARGET not in described:
        described = list(described.values())
    several = described if isinstance(described, list) else [described]
    return [section(config, "callbacks", each) for each in several if each]


_BUILDERS = {
    "data": lambda config: adapt(section(config, "data")),
    "space": lambda config: section(config, "space"),
    "method": _method,
    "callbacks": _callbacks,
    "logger": lambda config: section(config, "logger"),
}


def _checked(kind: Any, values: Any, name: str) -> None:
    if not isinstance(values, dict):
        raise InputError(f"{name} must be a group of settings, not {values!r}.")
    require_known(values, field_names(kind), f"{name}.")
    with refusing(f"{name}."):
        kind(**values)


def _table(settings: Settings, space: str) -> Table | None:
    evaluator = settings.evaluator
    if evaluator.path is None:
        if evaluator.kind == "table":
            raise InputError("Set evaluator.path to a CSV file or to NATS-Bench's folder.")
        return None
    table = Table(evaluator.path, evaluator.score or "")
    if table.space != space:
        raise InputError(f"{evaluator.path} holds cells of space={table.space}, not space={space}.")
    return table


def _check_trainer(arguments: dict[str, Any]) -> None:
    parameters = inspect.signature(pl.Trainer).parameters
    require_known(arguments, parameters, "trainer.")
    for name, value in arguments.items():
        if name in RESERVED:
            raise InputError(f"trainer.{name} is set by lnas. Use hardware= for the devices.")
        try:
            pydantic.TypeAdapter(parameters[name].annotation, config=STRICT).validate_python(value, strict=True)
            if name in ("max_epochs", "limit_train_batches", "max_steps") and value is not None and value <= 0:
                raise ValueError("it must be above 0")
            with without_notices():
                pl.Trainer(
                    accelerator="cpu", devices=1, logger=False, plugins=[LightningEnvironment()], **{name: value}
                )
        except pydantic.ValidationError as error:
            raise InputError(f"trainer.{name}={value!r}: {error.errors()[0]['msg']}.") from None
        except (MisconfigurationException, ValueError, TypeError) as error:
            raise InputError(f"trainer.{name}={value!r}: {error}") from None
