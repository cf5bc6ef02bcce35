"""Shortlists and evolution against NAS-Bench-201's table: `python -m lnas.benchmark.selection TABLE.csv.gz`."""

import argparse
import csv
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lnas.core import statistics
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, Floats
from lnas.core.diversity import select_diverse
from lnas.core.evolution import propose_diverse, propose_random, propose_regularised
from lnas.core.shortlist import shortlist
from lnas.spaces.nb201 import NB201Space

DATA = ("cifar10", "cifar100", "imagenet16")
PROXIES = {"cifar10_supernet_acc": "cifar10"} | {f"{data}_valid_acc_12": data for data in DATA}
PROPOSERS: dict[str, Callable[..., list[Architecture]]] = {
    "diverse": propose_diverse,
    "regularised": propose_regularised,
    "random": propose_random,
}
POOL, M, QUERIES = 5_000, 10, 50
FIRST_SEED = 1_000
"""The methods' constants were tuned on lower seeds."""


class Table(NamedTuple):
    architectures: list[Architecture]
    columns: dict[str, Floats]

    def accuracies(self, data: str) -> tuple[Floats, Floats]:
        return self.columns[f"{data}_valid_acc_200"], self.columns[f"{data}_test_acc_200"]


class Unlimited(NB201Space):
    def admits(self, architecture: Architecture) -> bool:
        return True


def read_table(path: Path) -> Table:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    names = [f"{data}_{split}_acc_200" for data in DATA for split in ("valid", "test")]
    if not rows or not {"arch", *names} <= set(rows[0]):
        raise ValueError(f"it needs rows with the columns arch, {', '.join(names)}")
    columns = {name: np.array([float(row[name]) for row in rows]) for name in [*names, *PROXIES] if name in rows[0]}
    return Table([Architecture.parse(row["arch"]) for row in rows], columns)


def interval(values: ArrayLike, digits: int = 2) -> str:
    """The mean with Student's 95 % interval."""
    mean, half = statistics.interval(np.asarray(values))
    return f"{mean:.{digits}f} ± {half:.{digits}f}"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def compare_shortlists(table: Table, seeds: range) -> None:
    print(f"\n{M} from each of {len(seeds)} pools of {POOL:,}; the best of them by validation is kept.\n")
    print(
        "| Proxy | Method | Validation regret | Against top-M, paired | Validation | Test |\n|---|---|--:|--:|--:|--:|"
    )
    for proxy in filter(table.columns.__contains__, PROXIES):
        valid, test = table.accuracies(PROXIES[proxy])
        kept: dict[str, list[int]] = {}
        best = []
        for seed in seeds:
            rows = np.random.default_rng(seed).permutation(len(valid))[:POOL]
            pool, scores, truth = [table.architectures[row] for row in rows], table.columns[proxy][rows], valid[rows]
            best.append(truth.max())
            for method, picks in {
                "top-M": select_diverse(pool, scores, M, delta=0),
                "diverse, δ = 0.4": select_diverse(pool, scores, M, delta=0.4),
                "shortlist": shortlist(pool, scores, M, truth.item),
            }.items():
                kept.setdefault(method, []).append(rows[max(picks, key=truth.item)])
        for method, found in kept.items():
            regrets = (interval(base - valid[found], 3) for base in (np.array(best), valid[kept["top-M"]]))
            print_row(proxy, method, *regrets, interval(valid[found]), interval(test[found]))


def compare_searches(table: Table, seeds: range) -> None:
    print(f"\n{len(seeds)} runs of {QUERIES} distinct queries, one at a time.\n")
    print("| Data | Method | Validation optimum found | Validation | Test |\n|---|---|--:|--:|--:|")
    space, row_of = Unlimited(), {architecture: row for row, architecture in enumerate(table.architectures)}
    for data in DATA:
        valid, test = table.accuracies(data)
        for method, propose in PROPOSERS.items():
            found = []
            for seed in seeds:
                history: list[tuple[Architecture, float]] = []
                rng = np.random.default_rng(seed)
                # Stopping at the optimum saves time and cannot change what is kept.
                while len(history) < QUERIES and not (history and history[-1][1] == valid.max()):
                    history += [(new, valid[row_of[new]]) for new in propose(history, 1, space, Diversity(), rng)]
                found.append(row_of[max(history, key=lambda entry: entry[1])[0]])
            hits = int(np.sum(valid[found] == valid.max()))
            low, high = stats.binomtest(hits, len(seeds)).proportion_ci(method="wilson")
            share = f"{hits / len(seeds):.0%} ({low:.0%} to {high:.0%})"
            print_row(data, method, share, interval(valid[found]), interval(test[found]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lnas.benchmark.selection", description=__doc__)
    parser.add_argument("table", type=Path, help="NAS-Bench-201 as CSV, plain or gzipped, with all 15,625 cells")
    parser.add_argument("--runs", type=int, default=100, help="pools or searches behind each figure (default 100)")
    parser.add_argument("--only", choices=("shortlist", "evolution"))
    arguments = parser.parse_args()
    if arguments.runs < 2:
        parser.error("an interval needs --runs of 2 or more")
    try:
        table = read_table(arguments.table)
    except (OSError, EOFError, ValueError, TypeError) as error:
        parser.error(f"{arguments.table} cannot be read: {error}")
    if arguments.only != "shortlist" and len(set(table.architectures)) < 5**6:
        parser.error(f"evolution may ask for any of the 15,625 cells, and {arguments.table} lacks some")
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.runs)
    print(f"Accuracies in percent after 200 epochs, with 95 % intervals over seeds {seeds[0]} to {seeds[-1]}.")
    if arguments.only != "evolution":
        compare_shortlists(table, seeds)
    if arguments.only != "shortlist":
        compare_searches(table, seeds)


if __name__ == "__main__":
    main()
