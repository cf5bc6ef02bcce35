"""Searched against stock networks at equal latency: `python -m lnas.benchmark.device FOLDER setting ...`.

The settings are those of the command line, with a list for `budget.latency`. Every network gets the same retraining.
The same command continues after an interruption.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from lnas import pipeline
from lnas.benchmark.quality import Runs
from lnas.core import storage
from lnas.core.records import Record
from lnas.data.images import ImageData
from lnas.methods import delivering, measuring
from lnas.methods.problem import Problem
from lnas.nn.cell import Fixed, Layer
from lnas.nn.cost import itemise
from lnas.nn.network import Network, linear_head
from lnas.nn.operations import conv_bn
from lnas.report.text import mean_text, table
from lnas.result import Result
from lnas.runs import build, terminal
from lnas.serving import export, onnx_file
from lnas.spaces.budget import LATENCY
from lnas.spaces.mobilenet import mbconv
from lnas.spaces.tariff import Timing

MOBILENET_V2 = ((1, 16, 1), (6, 24, 2), (6, 32, 3), (6, 64, 4), (6, 96, 3), (6, 160, 3), (6, 320, 1))
"""Each stage's expansion, width and depth (Sandler et al. 2018)."""
REDUCING = (0, 2, 3, 4, 6)
"""The stem and the stages that halve the sides, counting the stem as 0."""


class Outcome(Record):
    test: float
    latency_ms: float
    bytes: int


class Residual(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body = body

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def mobilenet(problem: Problem, width: float, depth: float, halvings: int) -> Network:
    """Only the first reductions are made, since a small image has too few pixels for all five."""

    def scaled(channels: int) -> int:
        return 8 * max(1, round(channels * width / 8))

    def stride(stage: int) -> int:
        return 2 if stage in REDUCING[:halvings] else 1

    task, source = problem.task, scaled(32)
    layers: list[Layer] = [Fixed(*conv_bn(task.shape[0], source, 3, stride(0)), nn.ReLU6())]
    for stage, (expansion, channels, count) in enumerate(MOBILENET_V2, start=1):
        for index in range(max(1, round(count * depth))):
            step = 1 if index else stride(stage)
            block = mbconv(source, scaled(channels), step, True, expansion, 3)
            layers.append(Fixed(Residual(block) if step == 1 and source == scaled(channels) else block))
            source = scaled(channels)
    layers.append(Fixed(*conv_bn(source, scaled(1280), 1), nn.ReLU6()))
    return Network(task, layers, linear_head(scaled(1280), task))


def fitted_mobilenet(problem: Problem) -> Callable[[], Network]:
    """The one of most multiply-adds that ends at 4 × 4 pixels, or else at fewer. It may use all of the limit."""
    most = round(np.log2(problem.task.shape[1] / 4))
    for halvings in range(most, len(REDUCING) + 1):
        shapes = product((0.1, 0.15, 0.2, 0.25, 0.35, 0.5, 0.75, 1), (0, 0.5, 1))
        builds = [partial(mobilenet, problem, width, depth, halvings) for width, depth in shapes]
        prices = {each: problem.tariff.of(itemise(each(), problem.task)[0]) for each in builds}
        if fitting := [each for each in builds if prices[each][LATENCY] <= problem.settings.budget.limits[LATENCY]]:
            return max(fitting, key=lambda each: prices[each][1])
    return builds[0]


def trained_mobilenet(problem: Problem) -> Outcome:
    assert isinstance(problem.data, ImageData)
    network = pipeline.train(problem, "mobilenet", fitted_mobilenet(problem)).network
    return outcome(problem, onnx_file.converted(export.trace(network, problem.data.preprocessing)))


def outcome(problem: Problem, content: bytes) -> Outcome:
    assert problem.data.test
    test = delivering.evaluate(problem, content, problem.data.test).metrics[problem.task.metric]["value"]
    return Outcome(test=test, latency_ms=measuring.latency_of(problem, content), bytes=len(content))


def arms(problem: Problem, has_mobilenet: bool) -> Iterator[tuple[str, Outcome]]:
    """Of one finished budget."""
    store, result = problem.store, Result.open(problem.store.folder, {})
    content = (store.folder / export.ONNX).read_bytes()
    yield "lnas", outcome(problem, content)
    yield "lnas, int8", outcome(problem, delivering.in_8_bits(problem, content))
    assert result.stock and result.stock.test is not None
    timing = Timing.read(storage.read_json(store.folder / "timings" / "retrain-stock.json"))
    yield "ResNet", Outcome(test=result.stock.test, latency_ms=timing.latency_ms, bytes=timing.bytes)
    if has_mobilenet:
        yield "MobileNetV2", store.stage("mobilenet", Outcome, partial(trained_mobilenet, problem))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--first", type=int, default=1000, help="the first seed; the defaults were tuned on seed 0")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--mobilenet", type=int, default=3, help="how many of them MobileNetV2 gets")
    arguments = parser.parse_intermixed_args()
    terminal.set_up_logging()
    runs, found = Runs(arguments.folder, [*arguments.settings, "export.report=false"]), defaultdict(list)
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        metric = runs.finish(f"seed-{seed}", f"seed={seed}").metric
        problem = measuring.calibrated(build.prepare(runs.plan(f"seed-{seed}", f"seed={seed}"))[1], None)
        for number, budget in enumerate(problem.settings.budget.points, start=1):
            for name, own in arms(
                problem.part(f"budget-{number}", budget=budget), seed - arguments.first < arguments.mobilenet
            ):
                found[budget.latency, name].append((own.test, own.latency_ms, own.bytes / 1e3))
    rows = []
    for (latency, name), outcomes in found.items():
        tests, latencies, sizes = np.array(outcomes).T
        scores = {"Budget, ms": latency, "Network": name, "Runs": len(tests), "Test": mean_text(metric, tests)}
        rows.append(scores | {"Latency, ms": latencies.mean(), "kB": sizes.mean()})
    print(table(rows))


if __name__ == "__main__":
    main()
