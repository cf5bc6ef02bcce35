"""Starts the ranks of one machine. Unlike Lightning's launcher it does not repeat the command, so sweeps work."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import torch

from lnas.cli import terminal
from lnas.cli.job import Job
from lnas.core import storage
from lnas.core.errors import InputError, RunError
from lnas.training.cluster import RENDEZVOUS


def launch(job: Job, count: int) -> None:
    ranks: list[subprocess.Popen[bytes]] = []
    folder = Path(job.folder)

    def end_all() -> None:
        for rank in ranks:
            rank.kill()

    def abandon() -> None:
        end_all()
        temporary.cleanup()

    temporary = tempfile.TemporaryDirectory(prefix="lnas-", ignore_cleanup_errors=True)
    with temporary as scratch, terminal.stopping(lambda: folder, abandon):
        task = Path(scratch, "job.json")
        task.write_text(json.dumps(asdict(job)))
        # DDP advises against looking for unused weights whenever it finds none, but a cell may have a dead end.
        defaults = {"TORCH_CPP_LOG_LEVEL": "ERROR"}
        if os.name == "posix":
            defaults["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # The loopback.
        environment = {**defaults, **os.environ} | {
            RENDEZVOUS: str(Path(scratch, "store")),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            "GROUP_RANK": "0",
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        try:
            for number in map(str, range(count)):
                command, own = (
                    [sys.executable, "-m", "lnas.cli.rank", str(task), str(os.getpid())],
                    {"RANK": number, "LOCAL_RANK": number},
                )
                ranks.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment | own))
            while None in (statuses := [rank.poll() for rank in ranks]) and not any(statuses):
                time.sleep(0.05)
        finally:
            end_all()
            for rank in ranks:
                rank.wait()
        # The first to fail is the cause. The others then only saw it go.
        errors = sorted(Path(scratch).glob("error-*.json"), key=lambda path: path.stat().st_mtime_ns)
        for index, status in enumerate(statuses):
            if status and not Path(scratch, f"error-{index}.json").exists():
                raise RunError(f"Rank {index} died with status {status}.{terminal.resume_hint(folder)}")
        if errors:
            error = storage.read_json(errors[0])
            raise (InputError if error["status"] == terminal.REFUSED else RunError)(error["message"])
