"""Expanding, predicting and selecting the paper's last level: `python -m lnas.benchmark.last_level`."""

import resource
import time
from collections.abc import Sized
from functools import partial

import numpy as np

from lnas.core.distance import Diversity
from lnas.methods.progressive import DivsPnasModule
from lnas.report.text import table
from lnas.spaces.pnas import PnasSpace


def _random_scores(rng: np.random.Generator, cells: Sized) -> list[dict[str, float]]:
    return [{"score": score} for score in rng.random(len(cells))]


def main() -> None:
    rows = []
    for delta in ("auto", 0.0, 0.4, 0.8, 1.2, 2.0):
        rng = np.random.default_rng(0)
        module = DivsPnasModule(PnasSpace(), partial(_random_scores, rng), diversity=Diversity(delta=delta))
        parents = [[int(rng.integers(len(level))) for level in module.levels[:-1]] for _ in range(module.pnas.beam)]
        started = time.perf_counter()
        filled = module.select_and_evaluate(parents)[1].get("filled")
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        rows.append(
            {
                "δ": delta,
                "Candidates": len(parents) * len(module.levels[-1]),
                "Filled up": filled,
                "Seconds": seconds,
                "Peak GiB": peak,
            }
        )
    print(table(rows))


if __name__ == "__main__":
    main()
