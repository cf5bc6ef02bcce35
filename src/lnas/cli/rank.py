"""One process's part in a run. `python -m lnas.cli.rank <job file> <launcher>` is how `launch` starts it."""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from lnas.cli import terminal
from lnas.cli.build import build
from lnas.cli.job import CONFIG, Job, save
from lnas.cli.obedience import require_obeyed
from lnas.core import storage
from lnas.core.errors import InputError
from lnas.methods.base import Method
from lnas.methods.context import Run
from lnas.report.text import summary
from lnas.training.cluster import Cluster

log = logging.getLogger(__name__)

OURS = [CONFIG, "run.json", "result.json", "architecture.json", "search.json", "test.json", "plan.json", "report.html"]
OURS += ["screen.json", "checkpoints", "metrics", "candidates", "figures", "model.pt2", "model.onnx", "model.json"]


def work(job: Job, folders: list[Path]) -> None:
    """Check everything, record the run, and finish it. `folders` is told rank 0's folder, for messages."""
    method, run = build(job.config, Path(job.folder))
    if job.resumes or job.source:
        run.data.continue_from(storage.read_json(Path(job.source or job.folder, "run.json"))["data"])
    cluster = Cluster.join(run.settings.hardware)
    folder = cluster.share(run.folder)  # Under torchrun, each rank's Hydra made up a name of its own.
    in_sweep = cluster.share((folder.parent / "multirun.yaml").exists())
    run = replace(run, folder=folder, cluster=cluster, shared=folder.parent / "candidates" if in_sweep else None)
    rehearsed = ("search", "retrain") if job.resumes else ("search",) if job.source else ()
    exports_again = job.exports and cluster.share((folder / "result.json").exists())
    run = replace(run, rehearsed=rehearsed, exports_again=exports_again)
    require_obeyed(job, method, run)
    with _locked(folder) if cluster.leads else nullcontext():
        if cluster.leads and not job.resumes and (taken := [name for name in OURS if (folder / name).exists()]):
            raise InputError(
                f"{folder} already holds {taken[0]}. Choose another folder, or continue with resume={folder}."
            )
        method.check(run)
        if cluster.leads:
            _record(job, method, run)
        folders.append(cluster.share(folder))
        log.info(f"Writing to {folder}")
        result = method(run)
    cluster.leave()
    if cluster.leads:
        print(summary(result, folder), flush=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another process is running in {folder}. Wait for it, or stop it first.") from None
    with lock:
        try:
            yield
        finally:
            if not (folder / CONFIG).exists():
                with suppress(OSError):  # Windows cannot remove an open file, and there the lock does it afterwards.
                    (folder / ".lock").unlink()


def _record(job: Job, method: Method, run: Run) -> None:
    """`config.yaml` comes last: with it, the folder is a run that can resume."""
    inputs = {"data": run.data.fingerprint() if method.needs_data(run) else None}
    inputs["table"] = run.table.fingerprint() if run.table and run.looks_up else None
    earlier = run.folder if job.resumes else job.source and Path(job.source)
    if earlier:
        stored = storage.read_json(earlier / "run.json")
        for name, fingerprint in inputs.items():
            if None not in (stored[name], fingerprint) and stored[name] != fingerprint:
                raise InputError(
                    f"The {name} has changed since {earlier} was started: its fingerprint was {stored[name][:12]} and "
                    f"is {str(fingerprint)[:12]}. Restore it, or start a new run."
                )
    if not job.resumes:
        if earlier:
            _take_over(earlier, run.folder)
        storage.write_json(run.folder / "run.json", inputs)
    save(job.config, run.folder)


def _take_over(source: Path, folder: Path) -> None:
    """A screen depends on the budget, so it runs again, and trains only the cells that are new to it."""
    screened = ["candidates/*.json"] if (source / "screen.json").exists() else []
    for pattern in ("search.json", "metrics/search.csv", "metrics/candidates.csv", *screened):
        for path in source.glob(pattern):
            storage.write(folder / path.relative_to(source), path.read_bytes())


def main(path: Path, launcher: int) -> None:
    def follow_launcher() -> None:
        """However it ends. Waiting on its pipe instead would block this process's imports on Windows."""
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(launcher)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(terminal.FAILED)

    threading.Thread(target=follow_launcher, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the launcher too, which ends the ranks.
    terminal.print_any_text()
    terminal.set_up_logging()
    job = Job(**json.loads(path.read_bytes()))
    try:
        work(job, [])
    except (Exception, SystemExit) as error:
        status, message = terminal.explain(error, Path(job.folder))
        storage.write_json(path.with_name(f"error-{os.environ['RANK']}.json"), {"status": status, "message": message})
        os._exit(status)  # An orderly exit would wait for the other ranks.


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
