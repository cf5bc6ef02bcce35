"""`config.yaml`: all that a run was asked to do, as plain data in the layout of the command line's settings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.runs import migration

Config = dict[str, Any]

CONFIG = "config.yaml"
HARDWARE_KEYS = ("accelerator", "devices", "num_nodes", "precision")
FOR_A_DEVICE = ("latency", "bytes", "time")
"""The budgets under which the default space is `device`."""
_OWN_NAMES = {"enable_progress_bar": "progress", "callbacks": "callbacks", "logger": "logger"}


def save(config: Config, folder: Path) -> None:
    text = yaml.safe_dump({"format": migration.FORMAT, **config}, sort_keys=False, allow_unicode=True)
    storage.write(folder / CONFIG, text)


def load(folder: Path) -> Config:
    path = folder / CONFIG
    if not path.is_file():
        raise InputError(f"{folder} is not the folder of a run: it has no {CONFIG}.")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    version = config.pop("format", None) if isinstance(config, dict) else None
    storage.check_format(path, version, migration.FORMAT)
    return migration.migrate(config, version)


def run_of(folder: Path) -> Path:
    """A part of a study, or one of several budgets, has its settings in the whole run's folder."""
    return next((path for path in (folder, *folder.absolute().parents[:2]) if (path / CONFIG).exists()), folder)


def home(key: str) -> str:
    """Where a setting is kept that Lightning's users know under `trainer`, but that holds for more than the search."""
    section, _, name = key.partition(".")
    if section != "trainer":
        return key
    first, dot, rest = name.partition(".")
    if first in _OWN_NAMES:
        return _OWN_NAMES[first] + dot + rest
    return f"hardware.{name}" if name in HARDWARE_KEYS else key


def rehomed(config: Config) -> Config:
    """With each such setting in its one place."""
    if not isinstance(config.get("trainer"), dict):
        return config
    config, trainer = dict(config), dict(config["trainer"])
    if hardware := {name: trainer.pop(name) for name in HARDWARE_KEYS if name in trainer}:
        config["hardware"] = config.get("hardware", {}) | hardware
    config |= {own: trainer.pop(name) for name, own in _OWN_NAMES.items() if name in trainer}
    if trainer.get("strategy") in ("auto", "ddp"):
        del trainer["strategy"]
    return config | {"trainer": trainer}


def amended(folder: Path, given: Config, keys: Sequence[str], free: Sequence[str], verb: str) -> Config:
    """The stored settings, with what `given` has under `keys`. A change outside `free` is refused."""
    stored, refused = load(folder), []
    for key in keys:
        for path, old, new in list(_differences(at(stored, key), at(given, key), key.split("."))):
            name = ".".join(path)
            if any(f"{name}.".startswith(f"{prefix}.") for prefix in free):
                reduce(_section, path[:-1], stored)[path[-1]] = new
            else:
                refused.append(f"\n  {name.removeprefix('choices.')}: {old} in the run, {new} now")
    if refused:
        raise InputError(
            f"Cannot {verb} {folder} with other settings. Drop these, or start a new run:{''.join(refused)}"
        )
    return stored


def at(config: Any, key: str) -> Any:
    """The value under a dotted name, or None."""
    with suppress(KeyError, TypeError):
        return reduce(lambda section, name: section[name], key.split("."), config)
    return None


def _section(config: Config, name: str) -> Config:
    config[name] = config.get(name) or {}
    return config[name]


def _differences(old: Any, new: Any, path: list[str]) -> Iterator[tuple[list[str], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and path[0] not in ("callbacks", "logger"):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), [*path, name])
    elif old != new:
        yield path, old, new
