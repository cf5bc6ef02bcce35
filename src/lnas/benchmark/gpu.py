"""Checks and times lnas on one idle GPU: `python -m lnas.benchmark.gpu [part ...]`. The images are random."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.benchmark import plain
from lnas.core.architecture import Architecture
from lnas.core.task import Task
from lnas.engine.executor import Executor
from lnas.nn.network import Network
from lnas.nn.supernet import Supernet
from lnas.report.text import table
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace

Row = dict[str, Any]
Forward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor | None]]
DEVICE = torch.device("cuda")
CLASSES = tuple("0123456789")
TOLERANCE = 2e-2
"""Of logits against eager PyTorch's. A GPU's convolutions round their inputs to ten bits."""
EPOCHS, UPDATES = 50, 25
REMOVED = 0.47
"""The share of the paper's players that an order removed before truncation, after five epochs on CIFAR-10."""


class Case(NamedTuple):
    space: DartsSpace
    side: int
    batch: int
    retrained: Size | None = None
    """None is the supernet."""
    half: bool = False

    @property
    def task(self) -> Task:
        return Task((3, self.side, self.side), CLASSES)

    def supernet(self) -> Supernet:
        return self.space.supernet(self.task).to(DEVICE)

    def network(self) -> Network:
        if self.retrained is None:
            return self.supernet().network
        return self.space.network(Architecture.parse("darts_v2"), self.task, self.retrained, True).to(DEVICE)

    def batch_of(self, count: int) -> tuple[Tensor, Tensor]:
        return torch.rand(count, *self.task.shape, device=DEVICE), torch.randint(10, (count,), device=DEVICE)


PAPER = Case(DartsSpace(partial_channels=4, normalise_pools=False), 32, 256)
SMALL = Case(DartsSpace(channels=4, cells=5), 16, 256)
STEPS = {
    "The paper's supernet": PAPER,
    "shapley_darts's supernet": SMALL,
    "darts_v2, 36 × 20": Case(DartsSpace(), 32, 96, Size(36, 20)),
    "darts_v2, 36 × 20, bfloat16": Case(DartsSpace(), 32, 96, Size(36, 20), half=True),
    "darts_v2, 16 × 8": Case(DartsSpace(), 32, 64, Size(16, 8)),
}


def milliseconds(work: Callable[[], object], repeats: int = 5) -> float:
    """For each call: the median of three rounds, after two calls that warm up."""
    rounds = []
    for count in (2, repeats, repeats, repeats):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            work()
        torch.cuda.synchronize()
        rounds.append(1e3 * (time.perf_counter() - started) / count)
    return sorted(rounds[1:])[1]


def difference(found: Tensor, expected: Tensor) -> float:
    return float(f"{(found.float() - expected).norm() / expected.float().norm():.1e}")


def _plain_forward(network: Network, images: Tensor, gates: Tensor) -> tuple[Tensor, Tensor | None]:
    *tapped, last = network.features(network.start(images), gates[..., None, None, None].unbind())
    return network.finish(last, images), network.auxiliary(tapped[0]) if network.auxiliary and tapped else None


def _loss(forward: Forward, half: bool, images: Tensor, gates: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    with torch.autocast(DEVICE.type, torch.bfloat16) if half else nullcontext():
        logits, auxiliary = forward(images, gates)
        loss = F.cross_entropy(logits, labels)
        return loss if auxiliary is None else loss + 0.4 * F.cross_entropy(auxiliary, labels), logits.detach()


def _step(network: Network, forward: Forward, case: Case, *batch: Tensor) -> tuple[Tensor, Tensor, float]:
    """The first logits and gradient, and the time of a step with clipping and SGD."""
    weights, step = list(network.parameters()), plain.stepper(list(network.parameters()))
    loss, logits = _loss(forward, case.half, *batch)
    gradient = nn.utils.parameters_to_vector(part.contiguous() for part in torch.autograd.grad(loss, weights))
    return logits, gradient, milliseconds(lambda: step(_loss(forward, case.half, *batch)[0]))


def steps() -> Iterator[Row]:
    for name, case in STEPS.items():
        torch.manual_seed(0)
        network, (images, labels) = case.network(), case.batch_of(case.batch)
        gates = torch.full((len(network.edges),), 1 / 8, device=DEVICE)
        if case.retrained:
            gates = (torch.rand(len(gates), case.batch, device=DEVICE) < 0.8) / 0.8
        usual, eager, captured = plain.unshared(copy.deepcopy(network)), copy.deepcopy(network), Executor(network, True)
        paths = (usual, partial(_plain_forward, usual)), (eager, Executor(eager, False)), (network, captured)
        slow, middle, fast = (_step(own, forward, case, images, gates, labels) for own, forward in paths)
        tolerance = TOLERANCE * (10 if case.half else 1)
        row = _compared(slow[2], middle[2], fast[2], difference(fast[0], middle[0]), tolerance)
        yield {"Weight step": name, "Batch": case.batch, **row, "Gradient's difference": difference(fast[1], middle[1])}
        captured.programs.clear()


def scoring() -> Iterator[Row]:
    """For each coalition or pass, on the coalitions of one order."""
    for name, case, images, orders in (
        ("The paper's, 1 × 1,024 images", PAPER, 1024, 1),
        ("The paper's, 24 × 32 images", PAPER, 768, 24),
        ("shapley_darts's, 24 × 32 images", SMALL, 768, 24),
    ):
        torch.manual_seed(0)
        supernet, inputs = case.supernet(), case.batch_of(images)[0]
        with torch.no_grad():
            supernet.network(inputs, supernet.gates().unbind())  # So that the running statistics are not trivial.
        usual, gates = plain.unshared(copy.deepcopy(supernet.network)).eval(), supernet.gates()
        with torch.no_grad():
            slow = milliseconds(lambda: usual(inputs, gates.unbind()).sum().item())  # noqa: B023
        middle, fast = (_scored(supernet, compile, inputs, orders) for compile in (False, True))
        yield {"Scoring pass": name, **_compared(slow, middle[1], fast[1], difference(fast[0], middle[0]), TOLERANCE)}


def _scored(supernet: Supernet, compile: bool, inputs: Tensor, orders: int) -> tuple[Tensor, float]:
    """The last logits, and the time of a pass. One order is walked until truncation, since it gets ever cheaper."""
    executor, gates, players = Executor(supernet.network, compile), supernet.gates(), len(supernet.players)
    places, removals = np.random.default_rng(0).permutation(players), round(REMOVED * players)
    each = gates[:, None] * (torch.arange(len(gates) * len(inputs), device=DEVICE).view(len(gates), -1) % 7 > 0)
    with executor.scoring(gates, supernet.owners, False) as batches:
        if orders > 1:
            return executor(inputs, each)[0], milliseconds(lambda: executor(inputs, each)[0].sum().item())
        coalition = batches(inputs)
        coalition(places >= 0).sum().item()
        started = time.perf_counter()
        for gone in range(1, removals + 1):
            (logits := coalition(places >= gone)).sum().item()
        return logits, 1e3 * (time.perf_counter() - started) / removals


def _compared(usual: float, eager: float, ours: float, differs: float, tolerance: float) -> Row:
    if not differs <= tolerance:
        raise SystemExit(f"The captured logits differ from eager PyTorch's by {differs:.1%}.")
    times = {"Plain ms": usual, "Eager ms": eager, "Captured ms": ours}
    return times | {"× plain": round(usual / ours, 1), "× eager": round(eager / ours, 1), "Logits' difference": differs}


def _write_images(path: Path) -> None:
    rng, parts = np.random.default_rng(0), dict[str, Any]()
    for name, count in (("train", 50_000), ("test", 1_000)):
        parts[f"{name}_images"] = rng.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        parts[f"{name}_labels"] = np.arange(count) % 10
    np.savez(path, **parts)


def _search(folder: Path, *settings: str) -> tuple[Row, float]:
    """The `work` of a search on 50,000 images, and the seconds from the process's start to its end."""
    if not (path := folder / "images.npz").exists():
        _write_images(path)
    run, started = Path(tempfile.mkdtemp(dir=folder), "run"), time.perf_counter()
    common = "data=npz data.flip=true hardware=gpu compile=true retrain.epochs=0 progress=false export.report=false"
    places = f"data.path={path}", f"hydra.run.dir={run}"
    command = [sys.executable, "-m", "lnas.run", *settings, *common.split(), *places]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return json.loads((run / "result.json").read_text())["work"], time.perf_counter() - started


def search() -> Iterator[Row]:
    """All of `shapley_darts`. On random images no order is truncated, so scoring costs the most that it can."""
    with tempfile.TemporaryDirectory() as folder:
        work, seconds = _search(Path(folder), "experiment=shapley_darts")
    parts = {"Weights s": work["weights"]["seconds"], "Scoring s": work["coalitions"]["seconds"]}
    yield {"Timed search": "shapley_darts", **parts, "Capture s": work["compile_seconds"], "Whole process s": seconds}


def projections() -> Iterator[Row]:
    """From three epochs and one update. The paper's estimator is timed on 2 of its 10 orders, up to `REMOVED`."""
    short = "experiment=shapley_paper", "trainer.max_epochs=3", "shapley.warmup_epochs=2", "shapley.threshold=null"
    sampled = "permutations=24", "batch_size=32", "sampling=latin", "smoothing=0.25", "masking=0.2"
    with tempfile.TemporaryDirectory() as folder:
        for name, settings, share in (
            ("shapley_paper", ("permutations=2", f"reach={REMOVED}"), 0.2),
            ("shapley_paper with 24 × 32 images", sampled, 1),
        ):
            work, _ = _search(Path(folder), *short, *(f"shapley.{setting}" for setting in settings))
            epoch, update = work["weights"]["seconds"] / 3, work["coalitions"]["seconds"] / share
            total = EPOCHS * epoch + UPDATES * update + work["compile_seconds"]
            yield {"Projected search": name, "Epoch s": epoch, "Update s": update, "Projected minutes": total / 60}


PARTS = {part.__name__: part for part in (steps, scoring, projections, search)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    names = parser.parse_args().parts or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"There is no part {unknown.pop()}.")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU. On a CPU, use lnas.benchmark.speed.")
    torch.backends.cudnn.benchmark = True  # As in the authors' code, for every path.
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", end="\n\n", flush=True)
    for name in names:
        print(table(list(PARTS[name]())), end="\n\n", flush=True)
        torch.cuda.empty_cache()  # A search runs in a process of its own.


if __name__ == "__main__":
    main()
