"""What one call or command asks for: a new run, the rest of one, or another model from a finished search."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.runs.config import CONFIG, Config, amended, at, load, run_of

FREE = ["hardware", "logger", "callbacks", "cluster", "compile", "progress", "export", "data.memory_mb"]
# A moved data set or table is known by its fingerprint, so its path may change.
FREE += ["data.path", "evaluator.path"]
STARTS = ("resume", "reuse", "finetune")
AFTER_SEARCH = ["budget", "retrain", "screen", "shortlist"]
FINE_TUNING = {"optimizer": "adamw", "learning_rate": 0.003, "ramp_share": 0.15}
_OF_THE_MODEL = ("space", "method", "architecture", "retrain.channels", "retrain.cells")


@dataclass(frozen=True)
class Request:
    config: Config
    folder: Path
    typed: Sequence[str] = ()
    """The settings that the caller named, with dots."""
    objects: Mapping[str, Any] = field(default_factory=dict)
    """What Python gave ready-made, by its key in `config`."""
    resumes: bool = False
    source: Path | None = None
    """The run whose search is reused."""
    exports: bool = False
    """Whether a resumed run is asked for its exports, even if it is finished."""
    moved: bool = False
    """Whether a resumed run is given another path for its data or table, which must be checked."""
    started: float = field(default_factory=time.time)
    """When `budget.time` began to run."""

    @classmethod
    def resumed(cls, folder: Path, given: Config, typed: Sequence[str]) -> "Request":
        before, config = load(folder), amended(folder, given, typed, FREE, "resume")
        is_sized_for_it = at(config, "budget.latency") or at(config, "budget.bytes")
        if is_sized_for_it and (at(before, "export.int8") or False) != (at(config, "export.int8") or False):
            raise InputError(f"The budget of {folder} was met with its own export.int8. Change that with reuse=.")
        asks = any(key.startswith("export") and at(config, key) for key in typed)
        moved = any(at(before, key) != at(config, key) for key in ("data.path", "evaluator.path"))
        exports = asks or before["export"] != config["export"]
        return cls(config, folder, typed, resumes=True, exports=exports, moved=moved)

    @classmethod
    def reused(cls, source: Path, given: Config, typed: Sequence[str], folder: Path) -> "Request":
        config = amended(source, given, typed, FREE + AFTER_SEARCH, "reuse")
        if not (source / "search.json").exists():
            raise InputError(f"{source} has no finished search to reuse. Finish it with resume={source}.")
        return cls(config, folder, typed, source=source)

    @classmethod
    def finetuned(cls, source: Path, given: Config, typed: Sequence[str], folder: Path) -> "Request":
        """The network is the source's, and so are its exports unless others are asked for. All else is as given."""
        names = [key.removeprefix("choices.") for key in typed]
        if fixed := [key for key in names if any(f"{key}.".startswith(f"{own}.") for own in _OF_THE_MODEL)]:
            raise InputError(f"finetune= keeps the run's network, so it takes no {fixed[0]}.")
        stored = load(run_of(source))
        if not (source / "model.json").exists():
            raise InputError(f"finetune={source} holds no model. Give a finished run that retrained on images.")
        architecture = storage.read_json(source / "model.json")["members"][0]["architecture"]
        config = given | {"finetune": str(source), "space": stored["space"], "architecture": architecture}
        for section, usual in (("retrain", FINE_TUNING), ("export", {"int8": at(stored, "export.int8") or False})):
            config[section] = given[section] | {k: v for k, v in usual.items() if f"{section}.{k}" not in names}
        if "choices" in given:
            config["choices"] = given["choices"] | {"space": at(stored, "choices.space")}
        return cls(config, folder, typed)

    def continued(self) -> "Request":
        """If the folder holds a run, the rest of it. That run must have been asked for with the same settings."""
        if not (self.folder / CONFIG).exists():
            return self
        resumed = Request.resumed(self.folder, self.config, [key for key in self.config if key != "choices"])
        has_changed = load(self.folder)["export"] != resumed.config["export"]
        return replace(resumed, typed=(), objects=self.objects, exports=has_changed, started=self.started)

    def with_objects(self, objects: Mapping[str, Any]) -> "Request":
        return replace(self, objects=objects)
