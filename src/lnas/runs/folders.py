"""A run's hold on its folder, and the record of its inputs that guards resuming."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.data.base import digest
from lnas.methods.problem import Problem
from lnas.runs.config import CONFIG, save
from lnas.runs.request import Request
from lnas.spaces.sources import KEPT
from lnas.training import origin
from lnas.training.store import Store

log = logging.getLogger(__name__)

OURS = [CONFIG, "run.json", "result.json", "architecture.json", "search.json", "test.json", "plan.json", "report.html"]
OURS += ["screen.json", "checkpoints", "metrics", "candidates", "figures", "model.pt2", "model.onnx", "model.json"]
OURS += [KEPT, origin.KEPT, origin.SEEN, "model.float.onnx", "mistakes.json", "timings", "budget-1"]


@contextmanager
def claimed(store: Store, is_new: bool) -> Iterator[None]:
    """Rank 0 locks the folder. A new run must not find another's files in it."""
    if not store.cluster.is_rank_zero:
        yield
        return
    folder, existed = store.folder, store.folder.exists()
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is running in {folder}. Wait for it, or stop it first.") from None
    try:
        with lock:
            if is_new and (taken := [name for name in OURS if (folder / name).exists()]):
                raise InputError(
                    f"{folder} already holds {taken[0]}. Choose another folder, or continue with resume={folder}."
                )
            yield
    finally:
        if not (folder / CONFIG).exists():  # A run that was refused leaves nothing.
            with suppress(OSError):
                (folder / ".lock").unlink(missing_ok=True)
                if not existed:
                    folder.rmdir()


def record(request: Request, problem: Problem) -> None:
    """`config.yaml` comes last: with it, the folder is a run that can resume."""
    folder = problem.store.folder
    if problem.cluster.is_rank_zero:
        inputs = {
            "data": problem.data.fingerprint() if problem.reads_data else None,
            "table": problem.table.fingerprint() if problem.table and problem.looks_up else None,
            "module": problem.space.fingerprint(),
        }
        if problem.latencies is not None and not request.source:
            inputs["table of latencies"] = digest(problem.latencies)
        if earlier := folder if request.resumes else request.source:
            _require_unchanged(inputs, earlier)
        if request.source and not request.resumes:
            _take_over(request.source, folder)
        if not request.resumes:
            storage.write_json(folder / "run.json", inputs)
        problem.space.keep(folder)
        if problem.origin:
            problem.origin.keep(folder)
        for name, record in (("tariff", problem.tariff), ("timetable", problem.timetable)):
            if record.model_fields_set:
                storage.write_json(folder / "timings" / f"{name}.json", record.dump())
        save(request.config, folder)
    problem.cluster.broadcast(None)  # No rank starts before the record is there.
    log.info(f"Writing to {folder}")


def _require_unchanged(inputs: dict[str, str | None], earlier: Path) -> None:
    stored = storage.read_json(earlier / "run.json")
    for name, fingerprint in inputs.items():
        if None not in (stored.get(name), fingerprint) and stored[name] != fingerprint:
            raise InputError(
                f"The {name} has changed since {earlier} was started: its fingerprint was {stored[name][:12]} and "
                f"is {str(fingerprint)[:12]}. Restore it, or start a new run."
            )


def _take_over(source: Path, folder: Path) -> None:
    """A screen depends on the budget, so it runs again, and trains only the cells that are new to it."""
    screened = ["candidates/*.json"] if (source / "screen.json").exists() else []
    for pattern in ("search.json", "metrics/search.csv", "metrics/candidates.csv", *screened):
        for path in source.glob(pattern):
            storage.write(folder / path.relative_to(source), path.read_bytes())
