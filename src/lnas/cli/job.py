"""What one run is to do, as plain data: new, resumed from its folder, or built on another run's search."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import yaml

from lnas.cli import migration
from lnas.cli.arguments import GROUPS
from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError

Config = dict[str, Any]

CONFIG = "config.yaml"
HARDWARE_KEYS = ("accelerator", "devices", "num_nodes", "precision")
# A moved data set or table is known by its fingerprint, so its path may change.
FREE = (
    "hardware",
    "logger",
    "cluster",
    "compile",
    "progress",
    "export",
    "data.path",
    "data.memory_mb",
    "evaluator.path",
)
AFTER_SEARCH = ("budget", "retrain", "screen", "shortlist")


@dataclass(frozen=True)
class Job:
    config: Config
    """Resolved. `choices` records which file each group took."""
    folder: str
    resumes: bool = False
    source: str | None = None
    """The run whose search is reused."""
    typed: Sequence[str] = ()
    """The settings that the command line names."""
    exports: bool = False
    """Whether a resumed run is asked for its exports, even if it is finished."""
    moved: bool = False
    """Whether a resumed run is given another path for its data or table, which must be checked."""


def plan(composed: Config, choices: Mapping[str, str], overrides: list[str], output: Path) -> Job:
    config = _portable(composed) | {"choices": {group: choices.get(group) for group in GROUPS}}
    resume, reuse = config.pop("resume", None), config.pop("reuse", None)
    typed = [_home(override.lstrip("+~").partition("=")[0]) for override in overrides]
    is_repeated = resume == "auto"
    if is_repeated:
        resume = output if (output / CONFIG).exists() else None
    elif resume is not None and reuse is not None:
        raise InputError("resume= continues a run and reuse= starts a new one. Give only one of them.")
    if resume is not None:
        folder, typed = Path(str(resume)).expanduser().absolute(), [] if is_repeated else typed
        before, config = load(folder), _amended(folder, config, list(config) if is_repeated else typed, FREE, "resume")
        asks = any(key.startswith("export") and _at(config, key.split(".")) for key in typed)
        exports = asks or before["export"] != config["export"]
        moved = any(before[name].get("path") != config[name].get("path") for name in ("data", "evaluator"))
        return Job(config, str(folder), resumes=True, typed=typed, exports=exports, moved=moved)
    if reuse is not None:
        source = Path(str(reuse)).expanduser().absolute()
        config = _amended(source, config, typed, FREE + AFTER_SEARCH, "reuse")
        if not (source / "search.json").exists():
            raise InputError(f"{source} has no finished search to reuse. Finish it with resume={source}.")
        return Job(config, str(output), source=str(source), typed=typed)
    return Job(config, str(output), typed=typed)


def _home(key: str) -> str:
    """Where a setting with two names is kept."""
    if key == "trainer.enable_progress_bar":
        return "progress"
    return key.replace("trainer.", "hardware.") if key.removeprefix("trainer.") in HARDWARE_KEYS else key


def save(config: Config, folder: Path) -> None:
    storage.write(
        folder / CONFIG, yaml.safe_dump({"format": migration.FORMAT, **config}, sort_keys=False, allow_unicode=True)
    )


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


def _portable(config: Config) -> Config:
    """With nothing that depends on the working directory, and with each device setting in one place."""
    for section in ("data", "evaluator", "trainer", "hardware"):
        if not isinstance(config.get(section), dict):
            raise InputError(f"{section} must be a group of settings, not {config.get(section)!r}.")
    for section in (config["data"], config["evaluator"]):
        if section.get("path") is not None:
            section["path"] = str(Path(str(section["path"])).expanduser().absolute())
    if config.get("architecture") is not None:
        config["architecture"] = str(Architecture.load(str(config["architecture"])))
    trainer = config["trainer"]
    config["hardware"] |= {key: trainer.pop(key) for key in HARDWARE_KEYS if key in trainer}
    config["progress"] = trainer.pop("enable_progress_bar", config.get("progress"))
    if trainer.get("strategy") in ("auto", "ddp"):
        del trainer["strategy"]
    return config


def _amended(folder: Path, given: Config, typed: list[str], free: tuple[str, ...], verb: str) -> Config:
    """The stored settings, with the changes that were typed. A change outside `free` is refused."""
    stored, refused = load(folder), []
    for key in typed:
        if key.startswith("hydra") or key in ("resume", "reuse", "choices", "trainer.strategy"):
            continue
        # A group's values depend on the experiment, which need not be typed again, so its choice is compared.
        path = ["choices", key] if key in GROUPS and key not in free and "choices" not in typed else key.split(".")
        for name, old, new in list(_differences(_at(stored, path), _at(given, path), path)):
            if any(f"{'.'.join(name)}.".startswith(f"{prefix}.") for prefix in free):
                reduce(lambda section, part: section.setdefault(part, {}), name[:-1], stored)[name[-1]] = new
            else:
                refused.append(f"\n  {'.'.join(name).removeprefix('choices.')}: {old} in the run, {new} now")
    if refused:
        raise InputError(
            f"Cannot {verb} {folder} with other settings. Drop these, or start a new run:{''.join(refused)}"
        )
    return stored


def _at(config: Any, path: list[str]) -> Any:
    with suppress(KeyError, TypeError):
        for name in path:
            config = config[name]
        return config
    return None


def _differences(old: Any, new: Any, path: list[str]) -> Iterator[tuple[list[str], Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), [*path, name])
    elif old != new:
        yield path, old, new
