"""Expanding, predicting and selecting the paper's last level: `python -m lnas.benchmark.last_level`."""

import resource
import time

import numpy as np

from lnas.core.distance import Diversity
from lnas.methods.progressive import DivsPnasModule
from lnas.report.text import table
from lnas.spaces.pnas import PnasSpace


def main() -> None:
    rows = []
    for delta in (0.0, 0.4, 0.8, 1.2, 2.0):
        module, rng = DivsPnasModule(PnasSpace(), list, diversity=Diversity(delta=delta)), np.random.default_rng(0)  # type: ignore[arg-type]
        parents = [[int(rng.integers(len(level))) for level in module.levels[:-1]] for _ in range(module.pnas.beam)]
        started = time.perf_counter()
        children, _, filled = module.select(parents)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        rows.append(
            {"δ": delta, "Candidates": len(children), "Filled up": filled, "Seconds": seconds, "Peak GiB": peak}
        )
    print(table(rows))


if __name__ == "__main__":
    main()
