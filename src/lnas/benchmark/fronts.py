"""The fronts of accuracy against latency that searches find: `python -m lnas.benchmark.fronts ACCURACIES LATENCIES`.

The files are CSV tables of NAS-Bench-201 and of HW-NAS-Bench. NSGA-II is pymoo's, which must be installed.
"""

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.evolution import TradeOff
from lnas.core.statistics import interval
from lnas.data.sheet import Sheet
from lnas.data.table import Table
from lnas.methods.evolution import BUDGETS, DivsEvolution, Evolution, RandomSearch, RegularisedEvolution
from lnas.report.text import table
from lnas.spaces.nb201 import NB201Space

QUERIES, POPULATION = 100, 20
PERCENTILES = np.arange(1, 100)
SPACE = NB201Space()


class Game:
    """One data set on one device. A search sees validation accuracies, and so does the choice at each budget."""

    def __init__(self, scores: Table, latencies: dict[str, float]) -> None:
        self.scores = {cell: scores.score(cell) for cell in scores if str(cell) in latencies}
        self.latencies = {cell: latencies[str(cell)] for cell in self.scores}
        self.sample, self.mutate, self.canonical = SPACE.sample, SPACE.mutate, SPACE.canonical
        self.cells = list(self.scores)
        self.limits = np.percentile(list(self.latencies.values()), PERCENTILES)
        self._whole = self._best(self.cells)

    def regret(self, cells: Sequence[Architecture]) -> float:
        """In points, as a mean over the percentiles of latency. Where nothing fits, a search has the fastest cell."""
        return float(100 * (self._whole - self._best([*cells, min(self.cells, key=self.latencies.__getitem__)])).mean())

    def _best(self, cells: Sequence[Architecture]) -> np.ndarray:
        scores, latencies = np.array([(self.scores[cell], self.latencies[cell]) for cell in cells]).T
        return np.asarray(np.where(latencies <= self.limits[:, None], scores, 0).max(1))

    def costs(self, cells: Sequence[Architecture]) -> np.ndarray:
        return np.array([[self.latencies.get(cell, np.inf)] for cell in cells])

    def admits(self, cell: Architecture) -> bool:
        return cell in self.scores


def by_lnas(method: Evolution, game: Any, seed: int) -> list[Architecture]:
    rng, history = np.random.default_rng(seed), list[tuple[Architecture, float]]()
    trade_off = TradeOff(game.costs, game.costs([game.sample(rng) for _ in range(BUDGETS)]))
    while len(history) < QUERIES:
        history += [(cell, game.scores[cell]) for cell in method.propose_for_front(history, 1, game, rng, trade_off)]
    return [cell for cell, _ in history]


def by_nsga2(game: Game, seed: int) -> list[Architecture]:
    """With uniform crossover and one mutated edge on average. A cell that it has seen before costs it no query."""
    from pymoo.algorithms.moo.nsga2 import NSGA2
    from pymoo.core.mixed import MixedVariableDuplicateElimination, MixedVariableMating, MixedVariableSampling
    from pymoo.core.problem import ElementwiseProblem
    from pymoo.core.variable import Choice

    rivals = {str(at): edges for at, edges in enumerate(edges for node in SPACE.nodes for edges in node.edges())}
    seen: dict[Architecture, None] = {}

    class Cells(ElementwiseProblem):
        def _evaluate(self, choices: dict[str, int], out: dict[str, Any]) -> None:
            cell = SPACE.join([rivals[name][at]] for name, at in choices.items())
            seen.update(dict.fromkeys([cell] * game.admits(cell)))
            out["F"] = [-game.scores.get(cell, 0), game.latencies.get(cell, 1e9)]

    distinct = MixedVariableDuplicateElimination()
    mating = MixedVariableMating(eliminate_duplicates=distinct)
    search = NSGA2(POPULATION, sampling=MixedVariableSampling(), mating=mating, eliminate_duplicates=distinct)
    variables = {name: Choice(options=list(range(len(edges)))) for name, edges in rivals.items()}
    search.setup(Cells(vars=variables, n_obj=2), seed=seed)
    while len(seen) < QUERIES:
        search.next()
    return list(seen)[:QUERIES]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("accuracies", type=Path)
    parser.add_argument("latencies", type=Path)
    parser.add_argument("--score", default="cifar10_valid_acc_200")
    parser.add_argument("--devices", nargs="*", default=["edgegpu", "raspi4", "pixel3", "eyeriss", "fpga"])
    parser.add_argument("--first", type=int, default=1000, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    scores, sheet = Table(arguments.accuracies, arguments.score), Sheet(arguments.latencies)
    methods = (DivsEvolution(), RegularisedEvolution(), RandomSearch())
    searches = {method.title: partial(by_lnas, method) for method in methods} | {"NSGA-II": by_nsga2}
    rows, seeds = [], range(arguments.first, arguments.first + arguments.seeds)
    for device in arguments.devices:
        game = Game(scores, sheet.milliseconds(f"{device}_latency"))
        regrets = {name: [game.regret(search(game, seed)) for seed in seeds] for name, search in searches.items()}
        rows.append(
            {"Device": device} | {name: "{:.2f} ± {:.2f}".format(*interval(own)) for name, own in regrets.items()}
        )
    print(table(rows))


if __name__ == "__main__":
    main()
