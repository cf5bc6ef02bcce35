"""Starts the ranks of one machine. Unlike Lightning's launcher it does not repeat the program, so that sweeps and
notebooks work."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cloudpickle
import torch

from lnas.core import storage
from lnas.core.errors import InputError, RunError
from lnas.runs import terminal
from lnas.training.cluster import RENDEZVOUS


def launch(work: Callable[[], object], count: int, folder: Path) -> None:
    """Each rank calls a copy of `work`. `folder` is the run's, for messages."""
    with tempfile.TemporaryDirectory(prefix=terminal.SCRATCH, ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        try:
            (scratch / "work").write_bytes(cloudpickle.dumps((work, folder)))
        except Exception as error:  # A user's object may raise anything.
            raise InputError(f"Several devices each need a copy of the data and the callbacks: {error}") from error
        statuses = _run(scratch, count)
        for index, status in enumerate(statuses):
            if status and not (scratch / f"error-{index}.json").exists():
                raise RunError(f"Rank {index} died with status {status}.{terminal.resume_hint(folder)}")
        # The first to fail is the cause. The others then only saw it go.
        if errors := sorted(scratch.glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns):
            first = storage.read_json(errors[0])
            raise (InputError if first["status"] == terminal.REFUSED else RunError)(first["message"])


def _run(scratch: Path, count: int) -> list[int | None]:
    """The statuses once all have ended, or once one has failed."""
    # DDP advises against looking for unused weights whenever it finds none, but a cell may have a dead end.
    defaults = {"TORCH_CPP_LOG_LEVEL": "ERROR"}
    if os.name == "posix":
        defaults["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback.
    environment = {**defaults, **os.environ} | {
        RENDEZVOUS: str(scratch / "store"),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "GROUP_RANK": "0",
        "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    command = [sys.executable, "-m", "lnas.runs.rank", str(scratch / "work"), str(os.getpid())]
    ranks: list[subprocess.Popen[bytes]] = []
    try:
        for number in map(str, range(count)):
            own = {"RANK": number, "LOCAL_RANK": number}
            ranks.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment | own))
        while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
            time.sleep(0.05)
    finally:
        for rank in ranks:
            rank.kill()
            rank.wait()
    return statuses
