"""What one call or command asks for: a new run, the rest of one, or another model from a finished search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lnas.core.errors import InputError
from lnas.runs.config import CONFIG, Config, amended, at, load

FREE = ["hardware", "logger", "callbacks", "cluster", "compile", "progress", "export", "data.memory_mb"]
# A moved data set or table is known by its fingerprint, so its path may change.
FREE += ["data.path", "evaluator.path"]
AFTER_SEARCH = ["budget", "retrain", "screen", "shortlist"]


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

    @classmethod
    def resumed(cls, folder: Path, given: Config, typed: Sequence[str]) -> "Request":
        before, config = load(folder), amended(folder, given, typed, FREE, "resume")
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

    def continued(self) -> "Request":
        """If the folder holds a run, the rest of it. That run must have been asked for with the same settings."""
        if not (self.folder / CONFIG).exists():
            return self
        resumed = Request.resumed(self.folder, self.config, [key for key in self.config if key != "choices"])
        has_changed = load(self.folder)["export"] != resumed.config["export"]
        return replace(resumed, typed=(), objects=self.objects, exports=has_changed)

    def with_objects(self, objects: Mapping[str, Any]) -> "Request":
        return replace(self, objects=objects)
