"""The default path on a CPU beside other ways: `python -m lnas.benchmark.speed [part ...]`."""

import argparse
import multiprocessing
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from lnas.benchmark import peers, plain
from lnas.core.task import Task
from lnas.engine.executor import Compile, Executor
from lnas.nn.cost import count
from lnas.report.text import table
from lnas.runs import terminal
from lnas.spaces.base import Space
from lnas.spaces.darts import DartsSpace
from lnas.spaces.gnn import GraphSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.tasks import objective_of
from lnas.training.shapley import Shapley

Row = dict[str, Any]
CLASSES = tuple("0123456789")
REMOVED = 0.2
"""The share of the players that a timed permutation removes. Later removals cost lnas less, so this understates it."""
NODES, LINKS = 2_400, 68_000
"""The size of a graph of PPI."""


class Case(NamedTuple):
    space: Space
    shape: tuple[int, ...]
    step_batch: int = 64
    plain_batch: int = 128
    """A CPU is faster for each image at these batches than at the paper's 256 and 1,024, so plain PyTorch gets them."""


paper_space = partial(DartsSpace, partial_channels=4, normalise_pools=False)
CASES = {
    "DARTS, the paper's size": Case(paper_space(), (3, 32, 32)),
    "DARTS, partial channels 1": Case(paper_space(partial_channels=1), (3, 32, 32), 32, 64),
    "DARTS, 24 channels, 28 px, batch 50": Case(paper_space(channels=24), (1, 28, 28), 50, 50),
    "DARTS, 8 channels, 64 px": Case(paper_space(channels=8, cells=6), (3, 64, 64), 32, 32),
    "NAS-Bench-201": Case(NB201Space(), (3, 32, 32)),
    "Mobile, 128 px": Case(MobileSpace(), (3, 128, 128), 32, 32),
    "Graph, for each graph": Case(GraphSpace(), (50,), 1, 1),
}
PAPER = CASES["DARTS, the paper's size"]


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The median after a warm-up call."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


class Bench:
    """A supernet's weight step and scoring, on either path. `compile=None` is plain PyTorch."""

    def __init__(self, case: Case, compile: Compile | None) -> None:
        torch.manual_seed(0)
        self.case, self.task = case, Task(case.shape, CLASSES)
        self.supernet = case.space.supernet(self.task)
        self.network = self.supernet.network if compile is not None else plain.unshared(self.supernet.network)
        self.executor = None if compile is None else Executor(self.network, compile)
        self.step = plain.stepper(list(self.network.parameters()))
        self.worth = objective_of(self.task).worth

    def batch(self, size: int) -> tuple[Any, torch.Tensor]:
        if self.case.space.modality == "images":
            return torch.rand(size, *self.case.shape), torch.randint(10, (size,))
        graph = torch.rand(NODES, *self.case.shape), torch.randint(NODES, (2, LINKS)), torch.arange(NODES)
        return graph, torch.randint(10, (NODES,))

    def weight_step(self, inputs: Any, labels: torch.Tensor) -> float:
        gates = self.supernet.gates()
        logits = self.executor(inputs, gates)[0] if self.executor else self.network(inputs, gates.unbind())
        return self.step(F.cross_entropy(logits, labels))

    def score(self, inputs: Any, labels: torch.Tensor, coalitions: int) -> None:
        """The first coalitions of one permutation. The plain path computes every operation for each."""
        supernet, players = self.supernet, len(self.supernet.players)
        places = np.random.default_rng(0).permutation(players)
        if self.executor is None:
            with torch.no_grad():
                for gone in range(coalitions):
                    gates = supernet.gates() * torch.from_numpy((places >= gone)[supernet.owners])
                    self.worth(self.network.eval()(inputs, gates.unbind()), labels, 0).item()
            self.network.train()
            return
        with self.executor.scoring(supernet.gates(), supernet.owners, False) as batches:
            logits = batches(inputs)
            for gone in range(coalitions):
                self.worth(logits(places >= gone), labels).item()


def supernets() -> Iterator[Row]:
    for name, case in CASES.items():
        step_batch, plain_batch = case[2:]
        times = {}
        for path, compile in (("plain", None), ("lnas", "auto")):
            bench = Bench(case, compile)  # type: ignore[arg-type]
            size = plain_batch if compile is None or plain_batch == 1 else Shapley().batch_size
            coalitions = 1 if compile is None else 1 + round(REMOVED * len(bench.supernet.players))
            step = seconds(partial(bench.weight_step, *bench.batch(step_batch))) / step_batch
            times[path] = step, seconds(partial(bench.score, *bench.batch(size), coalitions)) / size / coalitions
        row: Row = {"Supernet": name}
        for work, usual, ours in zip(("Step", "Scored"), times["plain"], times["lnas"], strict=True):
            row |= {f"{work}, plain ms": 1e3 * usual, f"{work}, ms": 1e3 * ours, f"{work} ×": round(usual / ours, 1)}
        arithmetic = 3 * 2 * count(bench.network, bench.task).macs
        yield row | {"Step GFLOP/s": round(arithmetic / times["lnas"][0] / 1e9) if len(case.shape) > 1 else None}


def limit() -> Iterator[Row]:
    matrix = torch.rand(2048, 2048)
    weight, images = torch.rand(256, 256, 3, 3), torch.rand(32, 256, 32, 32)
    images = images.contiguous(memory_format=torch.channels_last)
    product = 2 * 2048**3 / seconds(lambda: (matrix @ matrix)[0, 0].item())
    convolution = 2 * weight.numel() * 32**3 / seconds(lambda: F.conv2d(images, weight, padding=1)[0, 0, 0, 0].item())
    yield {"Best rate of a large product or convolution, GFLOP/s": round(max(product, convolution) / 1e9)}


def _peak(compile: Compile | None) -> float:
    bench = Bench(PAPER, compile)
    bench.weight_step(*bench.batch(256))
    bench.score(*bench.batch(1024 if compile is None else Shapley().batch_size), 2)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20


def memory() -> Iterator[Row]:
    """Each path in a fresh process: a weight step of 256 images, then scoring."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        usual, ours = (pool.apply(_peak, (compile,)) for compile in (None, "auto"))
    yield {"Peak memory, plain GiB": usual, "GiB": ours, "Share": ours / usual}


class _Counter(TorchDispatchMode):
    calls = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls += not function.is_view
        return function(*args, **kwargs or {})


def operators() -> Iterator[Row]:
    for name, compile in {"Plain": None, "Eager, with skipping and reuse": False, "Default": "auto"}.items():
        bench = Bench(PAPER, compile)  # type: ignore[arg-type]
        coalitions = 1 + round(REMOVED * len(bench.supernet.players))
        bench.score(*bench.batch(2), 1)
        with _Counter() as counter:
            bench.score(*bench.batch(2), coalitions)
        yield {"Path": name, "PyTorch operators for each coalition": round(counter.calls / coalitions)}


# Memory goes first, while this process is still small enough to leave room for its children.
PARTS = {part.__name__: part for part in (memory, supernets, peers.retraining, peers.pretrained, operators, limit)}


def _shown(rows: Iterator[Row]) -> Iterator[Row]:
    """A part may take half an hour."""
    for row in rows:
        print(row, file=sys.stderr, flush=True)
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    arguments = parser.parse_args()
    terminal.set_up_logging()
    for name in arguments.parts or PARTS:
        print(table(list(_shown(PARTS[name]()))), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
