"""Objects as plain data and back, in Hydra's `_target_` notation. A run must open without importing Hydra."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lnas.core.errors import InputError

TARGET, PARTIAL, ARGUMENTS = "_target_", "_partial_", "_args_"
OPAQUE = "_object_"
"""Names the class of an object that plain data cannot stand for."""
_RESERVED = (TARGET, PARTIAL, ARGUMENTS, "_convert_", "_recursive_")


def describe(value: Any) -> Any:
    """What `instantiate` makes an equal value from, as far as dataclasses, functions and containers reach."""
    if isinstance(value, np.generic | np.ndarray):
        return describe(value.tolist())
    if isinstance(value, str | Path):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if isinstance(value, partial):
        positional = {ARGUMENTS: describe(value.args)} if value.args else {}
        return describe(value.func) | positional | describe(value.keywords)
    if inspect.isclass(value) or inspect.isfunction(value):
        return {TARGET: name_of(value), PARTIAL: True}
    if dataclasses.is_dataclass(value):
        return {TARGET: name_of(type(value))} | fields_of(value)
    return {OPAQUE: name_of(type(value))}


def fields_of(settings: Any) -> dict[str, Any]:
    return {field.name: describe(getattr(settings, field.name)) for field in dataclasses.fields(settings)}


def name_of(target: Any) -> str:
    return f"{target.__module__}.{target.__qualname__}"


def is_table(setting: object) -> bool:
    """Whether a setting that takes a CSV file or a function's name has the file."""
    return isinstance(setting, str) and (setting.lower().endswith((".csv", ".tsv", ".txt", ".gz")) or "/" in setting)


def locate(description: Mapping[str, Any]) -> Any:
    """The class or function that a description names."""
    if OPAQUE in description:
        raise InputError(f"a {description[OPAQUE]} was given from Python, and the run's settings cannot rebuild it")
    try:
        return pkgutil.resolve_name(description[TARGET])
    except (ImportError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{TARGET}={description.get(TARGET)} cannot be imported: {error}") from error


def keywords(description: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in description.items() if name not in _RESERVED}


def instantiate(value: Any) -> Any:
    if isinstance(value, list):
        return [instantiate(item) for item in value]
    if not isinstance(value, Mapping):
        return value
    if TARGET not in value and OPAQUE not in value:
        return {name: instantiate(item) for name, item in value.items()}
    named = instantiate(keywords(value)) if value.get("_recursive_", True) and TARGET in value else keywords(value)
    call = partial(locate(value), *instantiate(value.get(ARGUMENTS, [])), **named)
    return call if value.get(PARTIAL) else call()


def calls_nothing(value: Any) -> bool:
    """Whether `instantiate` would only look functions up, and give them no positional arguments."""
    if isinstance(value, Mapping):
        is_inert = TARGET not in value or (value.get(PARTIAL) and ARGUMENTS not in value)
        return bool(is_inert) and all(map(calls_nothing, value.values()))
    return not isinstance(value, list) or all(map(calls_nothing, value))
