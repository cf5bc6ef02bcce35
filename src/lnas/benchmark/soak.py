"""Kills runs at random moments, resumes them and compares the results: `python -m lnas.benchmark.soak`."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from lnas.core import storage
from lnas.data.base import digest
from lnas.report.text import table
from lnas.training import checkpoints

_SMALL = (
    "space.channels=4 space.cells=3 data.batch_size=32 trainer.limit_train_batches=4 search.valid_fraction=0.2 "
    "retrain.epochs=3 retrain.channels=4 retrain.cells=3 retrain.subsample=0.2 retrain.drop_path=0.2 "
    "retrain.cutout=0.3 progress=false export.pt2=false export.report=false hardware=cpu hardware.threads=1"
)
_SUPERNET = "space.blocks=2 trainer.max_epochs=4"
_CANDIDATES = "space=pnas pnas.blocks=2 pnas.proxy_epochs=1 evaluator.queries=8"
METHODS = {
    name: f"{_SMALL} {settings}".split()
    for name, settings in {
        "shapley": f"{_SUPERNET} shapley.permutations=3",
        "darts": f"method=darts {_SUPERNET}",
        "pnas": f"method=pnas {_CANDIDATES} pnas.surrogate_steps=10",
        "divs_evolution": f"method=divs_evolution {_CANDIDATES} method.batch=3",
        "regularised": f"method=regularised {_CANDIDATES}",
        "random": f"method=random {_CANDIDATES} shortlist.size=2",
        "retrain": "architecture=darts_v2 retrain.auxiliary_weight=0.4",
    }.items()
}
"""A run of a second or two for each method, with shuffling and augmentation on."""

FRESH = multiprocessing.get_context("spawn")
"""A new interpreter for each run, with other addresses and another seed for its hashes."""
FORKED = multiprocessing.get_context("forkserver")
"""For the tests, which cannot spare the seconds that each interpreter takes to import torch."""
FORKED.set_forkserver_preload(["lnas.run", "lnas.api", "lnas.engine.program", "sklearn.datasets", __name__])


def _command(arguments: list[str], directory: Path) -> None:
    from lnas.run import main

    os.chdir(directory)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.argv = ["lnas", *arguments]
    main()


def _start(arguments: list[str], folder: Path, context: Any) -> BaseProcess:
    process = context.Process(target=_command, args=(arguments, folder.parent))
    process.start()
    while process.is_alive() and not (folder / "config.yaml").exists():
        time.sleep(0.002)
    return process


def finish(arguments: list[str], folder: Path, context: Any = FRESH) -> float:
    """Run to the end, and return the seconds from the run's start to its result."""
    process, started = _start(arguments, folder, context), time.time()
    process.join()
    if process.exitcode:
        raise RuntimeError(f"The run in {folder} ended with status {process.exitcode}.")
    return (folder / "result.json").stat().st_mtime - started


def kill(arguments: list[str], folder: Path, delay: float, in_write: bool, context: Any = FRESH) -> bool:
    """SIGKILL all ranks after `delay`, or at the next checkpoint write after it. False if the run finished first."""
    process = _start(arguments, folder, context)
    time.sleep(delay)
    while in_write and process.is_alive() and not any(folder.glob("checkpoints/.*.partial")):
        pass
    if process.pid and process.is_alive():
        os.killpg(process.pid, 9)
    process.join()
    with FileLock(folder / ".lock"):  # Free once rank 0 is gone.
        return not (folder / "result.json").exists()


def outcome(folder: Path) -> dict[str, Any]:
    """Everything that must not depend on interruptions."""
    result = storage.read_json(folder / "result.json")
    states = {path.name: checkpoints.load(path)["state_dict"] for path in folder.glob("checkpoints/*.ckpt")}
    weights = {name: digest(*(tensor.numpy() for tensor in state.values())) for name, state in states.items()}
    return {key: result.get(key) for key in ("architecture", "alpha", "evaluated", "valid", "test")} | weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, tally = np.random.default_rng(arguments.seed), Counter[str]()
    references: dict[tuple[str, int], tuple[float, dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        while (number := tally["Kills"]) < arguments.kills:
            method, ranks = list(METHODS)[number % len(METHODS)], 2 if number % 8 == 3 else 1
            settings = [*METHODS[method], f"trainer.devices={ranks}"]
            if (method, ranks) not in references:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                references[method, ranks] = finish([*settings, f"hydra.run.dir={folder}"], folder), outcome(folder)
            (seconds, expected), folder = references[method, ranks], Path(tempfile.mkdtemp(dir=scratch))
            if kill([*settings, f"hydra.run.dir={folder}"], folder, rng.uniform(0, seconds), in_write=number % 3 == 0):
                torn = any(folder.glob("checkpoints/.*.partial"))
                finish([f"resume={folder}"], folder)
                same = outcome(folder) == expected
                tally.update({"Kills": 1, "Two ranks": ranks - 1, "In a checkpoint write": torn, "Identical": same})
                print(f"{number + 1}: {method} on {ranks}: {'identical' if same else 'DIFFERENT'}", flush=True)
    print(table([{name: int(count) for name, count in tally.items()}]))
    sys.exit(tally["Identical"] != tally["Kills"])


if __name__ == "__main__":
    main()
