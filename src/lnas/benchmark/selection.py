"""The candidate methods on benchmark tables: `python -m lnas.benchmark.selection nb201.csv.gz`.

Each `compare_*` function takes a table's path and a range of seeds, and returns the rows of one comparison.
"""

import argparse
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lnas.core import statistics
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity
from lnas.core.diversity import select_diverse
from lnas.core.errors import InputError
from lnas.core.evolution import GUIDES, propose_diverse, propose_random, propose_regularised
from lnas.core.listed import Listed
from lnas.core.shortlist import shortlist
from lnas.data.table import Table
from lnas.methods.progressive import DivsPnasModule
from lnas.methods.settings import Pnas
from lnas.report import text
from lnas.spaces.nb201 import NB201Space
from lnas.training.cluster import Cluster
from lnas.training.fitting import Fitter

Rows = list[dict[str, str]]

FINAL = tuple(f"{data}_valid_acc_200" for data in ("cifar10", "cifar100", "imagenet16"))
WEAK_PROXY = {"cifar10_supernet_acc": FINAL[0]}
PROXIES = WEAK_PROXY | {final.replace("_200", "_12"): final for final in FINAL}
"""Each cheap column, with the column that it stands for."""
PROPOSERS: dict[str, Callable[..., list[Architecture]]] = {
    "Divs-evolution": propose_diverse,
    "Without its paths": partial(propose_diverse, guide=GUIDES["paths"]._replace(path_weight=0)),
    "Regularised evolution": propose_regularised,
    "Random search": propose_random,
}
DELTAS: dict[str, Any] = {"PNAS": 0, "Divs-PNAS": "auto", "δ = 0.4": 0.4}
POOL, M, QUERIES, BEAM = 5_000, 10, 50, 32
FIRST_SEED = 5_000
"""The methods' constants were tuned on lower seeds."""


def compare_shortlists(path: Path, seeds: range, proxies: Mapping[str, str] = PROXIES) -> Rows:
    """A proxy picks `M` cells of each pool. Regret is the pool's best final score minus the best of theirs."""
    rows = []
    for proxy, final in _pairs(path, proxies):
        cells = [cell for cell in final if cell in proxy]
        cheap, true = (np.array(list(map(column.score, cells))) for column in (proxy, final))
        regrets: dict[str, list[float]] = {}
        for seed in seeds:
            drawn = np.random.default_rng(seed).permutation(len(cells))[:POOL]
            pool, scores, truth = [cells[row] for row in drawn], cheap[drawn], true[drawn]
            picks = {"Top-M": select_diverse(pool, scores, M, 0)}
            picks |= {f"δ = {delta}": select_diverse(pool, scores, M, delta) for delta in ("auto", 0.4)}  # type: ignore[arg-type]
            picks["lnas.shortlist"] = shortlist(pool, scores, M, truth.item)
            for method, indices in picks.items():
                regrets.setdefault(method, []).append(truth.max() - truth[indices].max())
        rows.append({"Proxy": proxy.name} | {method: _points(values) for method, values in regrets.items()})
    return rows


def compare_evolutions(path: Path, seeds: range, columns: Sequence[str] = FINAL) -> Rows:
    """Searches of `QUERIES` cells, one at a time, in a table that may be partial."""
    first, rows = Table(path, columns[0]), []
    cells = first.architectures
    # In all of NAS-Bench-201, a row's nearest rows are its mutations, and a list remembers them.
    listed = Listed(cells)
    space = SimpleNamespace(sample=listed.sample, mutate=listed.mutate, canonical=str, admits=lambda cell: True)
    for table in map(first.column, columns):
        optimum = max(map(table.score, cells))
        for method, propose in PROPOSERS.items():
            reports = [table.report(_evolve(propose, space, table, optimum, seed)) for seed in seeds]
            hits = sum(report["valid"] == optimum for report in reports)
            low, high = stats.binomtest(hits, len(seeds)).proportion_ci(method="wilson")
            share = f"{100 * hits / len(seeds):.0f} ({100 * low:.0f} to {100 * high:.0f})"
            rows.append(
                {"Column": table.name, "Method": method, "Optimum found, %": share}
                | {name: _points([report[name] for report in reports]) for name in reports[0] if name != "rank"}
            )
    return rows


def _evolve(
    propose: Callable[..., list[Architecture]], space: Any, table: Table, optimum: float, seed: int
) -> Architecture:
    history: list[tuple[Architecture, float]] = []
    rng = np.random.default_rng(seed)
    for _ in range(QUERIES):
        history += [(new, table.score(new)) for new in propose(history, 1, space, Diversity(), rng)]
        if history[-1][1] == optimum:  # Stopping here saves time and cannot change what is kept.
            break
    return max(history, key=lambda entry: entry[1])[0]


def compare_progressive(
    path: Path,
    seeds: range,
    proxies: Mapping[str, str] = dict(zip(FINAL, FINAL, strict=True)) | WEAK_PROXY,
    pnas: Pnas = Pnas(beam=BEAM),  # noqa: B008
) -> Rows:
    """PNAS searches one column of all of NAS-Bench-201, and the cells that it keeps are judged by the final column.

    The other values of δ show their gain over PNAS at the same seed.
    """
    rows = []
    for proxy, final in _pairs(path, proxies):
        evaluate = partial(_look_up, proxy)
        measures: dict[str, list[dict[str, float]]] = {method: [] for method in DELTAS}
        for seed in seeds:
            for method, delta in DELTAS.items():
                module = DivsPnasModule(NB201Space(), evaluate, pnas, Diversity(delta=delta), seed)
                fitter = Fitter(Cluster(), 1)
                fitter.run(fitter.trainer("search", max_epochs=len(module.levels)), module)
                measures[method].append(_measure(module, final))
        for method, runs in measures.items():
            pairs = list(zip(runs, measures["PNAS"], strict=True))
            rows.append(
                {"Column": proxy.name, "Method": method}
                | {
                    name: _points([own[name] for own in runs])
                    if method == "PNAS"
                    else _points([own[name] - plain[name] for own, plain in pairs], "+")
                    for name in runs[0]
                }
            )
    return rows


def _pairs(path: Path, proxies: Mapping[str, str]) -> Iterator[tuple[Table, Table]]:
    """Each of the cheap columns that the table has, with its final column."""
    table = Table(path, next(iter(proxies.values())))
    return ((table.column(proxy), table.column(final)) for proxy, final in proxies.items() if proxy in table.columns)


def _look_up(table: Table, cells: Sequence[Architecture]) -> list[dict[str, float]]:
    return [{"score": table.score(cell)} for cell in cells]


def _measure(module: DivsPnasModule, truth: Table) -> dict[str, float]:
    scores = {Architecture.parse(row["architecture"]): row["score"] for row in module.candidates}
    cells = sorted(scores, key=lambda cell: -scores[cell])
    last = [row["score"] for row in module.candidates if row["level"] == len(module.levels)]
    return {
        "Last level's mean": float(np.mean(last)),
        "Best": scores[cells[0]],
        "Its final score": truth.score(cells[0]),
        f"Final best of the top {M}": max(map(truth.score, cells[:M])),
    }


def _points(values: ArrayLike, sign: str = "") -> str:
    """The mean in percentage points, with Student's 95 % interval."""
    mean, half = statistics.interval(100 * np.asarray(values))
    return f"{mean:{sign}.2f} ± {half:.2f}"


COMPARISONS: dict[str, tuple[Callable[[Path, range], Rows], int]] = {
    "shortlist": (compare_shortlists, 100),
    "evolution": (compare_evolutions, 100),
    "progressive": (compare_progressive, 12),
}
"""With the number of runs behind each figure."""


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m lnas.benchmark.selection", description=__doc__)
    parser.add_argument("table", type=Path, help="NAS-Bench-201 as CSV, plain or gzipped, with all 15,625 cells")
    parser.add_argument("--runs", type=int, help="pools or searches behind each figure")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--only", choices=COMPARISONS)
    which.add_argument("--score", help="compare the evolutions on this column of any table, which may be partial")
    arguments = parser.parse_args(argv)
    if arguments.runs is not None and arguments.runs < 2:
        parser.error("an interval needs --runs of 2 or more")
    chosen = {name: entry for name, entry in COMPARISONS.items() if arguments.only in (None, name)}
    if arguments.score:
        chosen = {"evolution": (partial(compare_evolutions, columns=[arguments.score]), 50)}
    for name, (compare, runs) in chosen.items():
        seeds = range(FIRST_SEED, FIRST_SEED + (arguments.runs or runs))
        try:
            rows = compare(arguments.table, seeds)
        except InputError as error:
            parser.error(str(error))
        print(f"{name}: percentage points with 95 % intervals, over seeds {seeds[0]} to {seeds[-1]}.")
        print(text.table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
