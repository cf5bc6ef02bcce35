"""From the keywords of a Python call to objects, and to the config that describes them."""

import dataclasses
import inspect
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from lnas.core import targets
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, suggest
from lnas.core.settings import field_names, refusing, require_known
from lnas.core.targets import OPAQUE, TARGET, describe, name_of
from lnas.data.base import Data
from lnas.data.folder import Folder
from lnas.data.sources import as_data
from lnas.methods.base import Given
from lnas.methods.candidates import CandidateSearch
from lnas.methods.settings import Settings
from lnas.runs import build
from lnas.runs.config import FOR_A_DEVICE, Config, home, rehomed
from lnas.training.shapley import Shapley

SMALL = {"channels": 8, "cells": 6}
SPACES: dict[str, dict[str, Any]] = {
    # All 196 operations run at every step. At equal cost, more steps of a narrower supernet rank them better.
    "darts": {TARGET: "lnas.spaces.darts.DartsSpace", "channels": 4, "cells": 5},
    "nb201": {TARGET: "lnas.spaces.nb201.NB201Space", **SMALL},
    "mobilenet": {TARGET: "lnas.spaces.mobilenet.MobileSpace", **SMALL},
    "gnn": {TARGET: "lnas.spaces.gnn.GraphSpace", **SMALL},
    "pnas": {TARGET: "lnas.spaces.pnas.PnasSpace", "blocks": 3, **SMALL},
    "dense": {TARGET: "lnas.spaces.dense.DenseSpace", "blocks": 3, **SMALL},
    "device": {TARGET: "lnas.spaces.device.DeviceSpace"},
    "pretrained": {TARGET: "lnas.spaces.pretrained.PretrainedSpace"},
}
_SETTINGS_BY_SPACE = ("trainer", "search", "screen", "retrain")
METHODS = {
    "shapley": "lnas.methods.supernet_search.ShapleyNas",
    "darts": "lnas.methods.supernet_search.FirstOrderDarts",
    "pnas": "lnas.methods.divs_pnas.DivsPnas",
    "divs_evolution": "lnas.methods.evolution.DivsEvolution",
    "regularised": "lnas.methods.evolution.RegularisedEvolution",
    "random": "lnas.methods.evolution.RandomSearch",
    "naswot": "lnas.methods.naswot.Naswot",
    "compare": "lnas.studies.compare.Compare",
}


def objects_of(
    data: Any, space: Any, method: Any, architecture: Any, callbacks: Any, logger: Any, settings: Config
) -> dict[str, Any]:
    values = rehomed({"callbacks": callbacks, "logger": logger} | _as_dicts(settings))
    chosen = (
        architecture
        if architecture is None or isinstance(architecture, Architecture)
        else Architecture.load(architecture)
    )
    budget = values.get("budget")
    is_for_device = isinstance(budget, dict) and any(budget.get(name) for name in FOR_A_DEVICE)
    usual_space = "gnn" if getattr(data, "modality", None) == "graphs" else "device" if is_for_device else "darts"
    space = space or (chosen and chosen.space) or usual_space
    usual = _usual_in(str(getattr(space, "name", space)).lower())
    sections = {name: own for name, own in usual.items() if name in _SETTINGS_BY_SPACE and _is_dict(values, name)}
    values |= {name: own | values.get(name, {}) for name, own in sections.items()}
    objects = {"callbacks": values.pop("callbacks"), "logger": values.pop("logger"), "settings": _settings(values)}
    objects["data"] = as_data(data)
    if chosen:
        if method is not None:
            raise InputError("`architecture` skips the search, so it takes no `method`.")
        method = Given(architecture=str(chosen))
    elif method is None:
        method = "divs_evolution" if str(getattr(space, "name", space)).lower() == "device" else "shapley"
    objects["method"] = _method(method, usual)
    return objects | {"space": _space(space, objects["method"])}


def config_of(objects: Mapping[str, Any]) -> Config:
    """Callbacks and loggers are left out, since a resumed run may have others."""
    described = {"data": _describe_data(objects["data"]), "space": describe(objects["space"])}
    return describe(dataclasses.asdict(objects["settings"])) | described | {"method": _describe(objects["method"])}


def changes_of(data: Any, changes: Config) -> tuple[Config, dict[str, Any]]:
    """For a run that has settings already: those that are wanted now, and the objects that are given again."""
    wanted = rehomed(_as_dicts(changes))
    objects = given(**{name: wanted.pop(name, None) for name in ("space", "method", "callbacks", "logger")})
    if names := [name for name in ("space", "method") if isinstance(objects.get(name), str)]:
        raise InputError(f"The run has its {names[0]} already. Give it again only as the object that it was.")
    require_known(wanted, field_names(Settings))
    if isinstance(data, str | os.PathLike):  # It has moved, and is read with the run's own settings.
        return describe(wanted) | {"data": {"path": str(Path(data).expanduser().absolute())}}, objects
    return describe(wanted), objects | given(data=data)


def given(**objects: Any) -> dict[str, Any]:
    present = {name: value for name, value in objects.items() if value is not None}
    return {name: as_data(value) if name == "data" else value for name, value in present.items()}


def typed(settings: Mapping[str, Any], prefix: str = "") -> Sequence[str]:
    """The dotted names of the settings that were given one by one. An object's fields may be mere defaults."""
    names: list[str] = []
    for name, value in settings.items():
        names += typed(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [home(prefix + name)]
    return names


def _as_dicts(settings: Config) -> Config:
    return {
        name: dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value  # type: ignore[arg-type]
        for name, value in settings.items()
    }


def _settings(values: Config) -> Settings:
    if sections := [name for name in values if name in build.METHOD_SECTIONS]:
        raise InputError(
            f"`{sections[0]}` belongs to the method, as in method=ShapleyNas(permutations=48) or "
            'method=DivsPnas(beam=8, diversity={"delta": 0.4}).'
        )
    if names := [name for name in values if name in inspect.signature(Folder).parameters and name != "seed"]:
        raise InputError(f"`{names[0]}` belongs to the data, as in lnas.Folder(path, {names[0]}=...) or lnas.Arrays.")
    require_known(values, field_names(Settings))
    if isinstance(values.get("trainer"), dict):
        values = values | {"trainer": Settings().trainer | values["trainer"]}
    return build.checked_settings(values)


def _is_dict(values: Config, name: str) -> bool:
    return isinstance(values.get(name, {}), dict)


def _usual_in(space: str) -> Config:
    """What the default recipe becomes in this space."""
    if space not in ("darts", "device", "pretrained"):
        return {}
    return dict(yaml.safe_load((files("lnas.conf") / "proxy" / f"quickstart_{space}.yaml").read_bytes()))


def _method(method: Any, usual: Config) -> Any:
    if not isinstance(method, str):
        return method
    description = {TARGET: METHODS[_known("method", method, METHODS)]}
    return targets.instantiate(description | _own(targets.locate(description), usual))


def _own(method: type, usual: Config) -> Config:
    if issubclass(method, Shapley):
        return dict(usual.get("shapley", {}))
    return dict(usual.get("evaluator", {})) if issubclass(method, CandidateSearch) else {}


def _space(space: Any, method: Any) -> Any:
    if not isinstance(space, str):
        return space
    description = SPACES[_known("space", space, SPACES)]
    if "blocks" in description:  # These cells have as many blocks as a progressive search is to give them.
        description = description | {"blocks": getattr(method, "blocks", description["blocks"])}
    with refusing("space."):
        return targets.instantiate(description)


def _known(kind: str, name: str, names: Mapping[str, Any]) -> str:
    if name.lower() not in names:
        raise InputError(f"There is no {kind} called {name!r}. {suggest(name, names)}")
    return name.lower()


def _describe_data(data: Data) -> Config:
    if (settings := data.settings()) is not None:
        return {TARGET: name_of(type(data))} | settings
    return {OPAQUE: name_of(type(getattr(data, "source", data)))}


def _describe(method: Any) -> Any:
    """A method need be no dataclass. Its plain attributes still show whether a repeated call is the same."""
    if dataclasses.is_dataclass(method) or not hasattr(method, "__dict__"):
        return describe(method)
    attributes = {name: value for name, value in vars(method).items() if isinstance(value, int | float | str)}
    return {OPAQUE if vars(method) else TARGET: name_of(type(method))} | attributes
