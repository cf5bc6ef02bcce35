"""What a search returns, beside what a user gets without it: `python -m lnas.benchmark.quality FOLDER setting ...`.

The settings are those of the command line. Every architecture is retrained by the same recipe within the same budget.
Each is an ordinary run in FOLDER, so the same command continues after an interruption.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from lnas.api import carry_out
from lnas.benchmark.percentile import Percentile
from lnas.cli.compose import request_of
from lnas.core import storage
from lnas.core.architecture import Architecture, Edge
from lnas.core.statistics import difference
from lnas.core.summary import Summary
from lnas.report.text import mean_text, metric_title, table, value_text
from lnas.result import Result
from lnas.runs import terminal
from lnas.runs.build import section
from lnas.runs.request import Request
from lnas.spaces.base import Space

SEARCH, DARTS = "The search", "First-order DARTS"
DARTS_RATE = 3e-3
"""α's rate. DARTS's own is ten times lower, for a search of twenty times as many steps."""
FIRST_RANDOM = 1000
"""The random architectures stay the same whichever seeds are searched."""
UNIFORM = "mbconv6_3x3"
"""MobileNetV2's layer."""


class Runs:
    def __init__(self, folder: Path, settings: list[str]) -> None:
        self.folder, self.settings = folder.absolute(), settings

    def plan(self, name: str, *changes: str) -> Request:
        quiet = "progress=false", "export.pt2=false"
        return request_of(*self.settings, *quiet, *changes, "resume=auto", folder=self.folder / name)

    def finish(self, name: str, *changes: str) -> Summary:
        request = self.plan(name, *changes)
        return Result.open(request.folder, {}) if (request.folder / "result.json").exists() else carry_out(request)

    def retrain(self, name: str, architecture: Architecture, seed: int) -> Summary:
        return self.finish(f"{name}-{seed}", f"architecture={architecture}", f"seed={seed}")

    def darts_at_equal_cost(self, seed: int) -> Summary:
        """Each of its steps is a weight step and an α step, which cost the same."""
        found = storage.read_json(self.folder / f"search-{seed}" / "search.json")
        epochs = round(found["epochs"]["trained"] * found["seconds"] / (2 * found["work"]["weights"]["seconds"]))
        changes = "method=darts", f"darts.learning_rate={DARTS_RATE}", f"trainer.max_epochs={max(1, epochs)}"
        return self.finish(f"darts-{seed}", f"seed={seed}", *changes)


def published(space: Space) -> dict[str, Architecture]:
    """What a user of this space would take without a search. The budget scales its width and depth."""
    if space.name == "darts":
        return {"darts_v2": Architecture.parse("darts_v2")}
    if space.name == "mobilenet":
        uniform = space.join([Edge(node.group, node.target, node.target - 1, UNIFORM)] for node in space.nodes)
        return {"uniform": uniform}
    return {}


def row(name: str, results: list[Summary], searched: list[Summary]) -> dict[str, Any]:
    metric = searched[0].metric
    tests, ours = ([result.metrics["test"][metric]["value"] for result in arm] for arm in (results, searched))
    lead = " ± ".join(value_text(metric, number, 1) for number in difference(ours, tests))
    return {
        "Architecture": name,
        "Runs": len(results),
        f"Test {metric_title(metric)}": mean_text(metric, np.array(tests)),
        "The search's lead": "" if results is searched else lead,
        "Parameters": round(np.mean([result.params or 0 for result in results])),
        "Search seconds": round(np.mean([result.search_seconds for result in results])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--first", type=int, default=1002, help="the first seed; the recipe was tuned below it")
    parser.add_argument("--seeds", type=int, default=5, help="of the search")
    parser.add_argument("--published", type=int, default=2, help="how many of them a published architecture gets")
    parser.add_argument("--darts", type=int, default=2, help="how many of them first-order DARTS gets")
    parser.add_argument("--random", type=int, default=10, help="how many random architectures")
    parser.add_argument("--table", type=Path, help="a sample of NAS-Bench-301, to rank the cells that no budget cut")
    arguments = parser.parse_intermixed_args()
    terminal.set_up_logging()
    runs, seeds = Runs(arguments.folder, arguments.settings), range(arguments.first, arguments.first + arguments.seeds)
    space = section(runs.plan("space").config, "space")

    arms = {SEARCH: [runs.finish(f"search-{seed}", f"seed={seed}") for seed in seeds]}
    arms["Random"] = [
        runs.retrain("random", space.sample(np.random.default_rng(seed)), seed)
        for seed in range(FIRST_RANDOM, FIRST_RANDOM + arguments.random)
    ]
    for name, architecture in published(space).items():
        arms[name] = [runs.retrain(name, architecture, seed) for seed in seeds[: arguments.published]]
    arms[DARTS] = [runs.darts_at_equal_cost(seed) for seed in seeds[: arguments.darts]]

    rows = {name: row(name, results, arms[SEARCH]) for name, results in arms.items() if results}
    if arguments.table:
        percentile = Percentile(arguments.table)
        for name in rows.keys() & {SEARCH, DARTS}:
            places = [percentile(space.derive(result.alpha or [])) for result in arms[name]]
            rows[name]["Percentiles with no budget"] = ", ".join(f"{place:.0f}" for place in places)
    print(table(list(rows.values())))


if __name__ == "__main__":
    main()
