"""The Diversity paper's studies that set PNAS against Divs-PNAS. Each part is a run in a folder of its own."""

from dataclasses import replace
from typing import Any

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.distance import distance_matrix
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.statistics import p_greater, percent
from lnas.methods.base import Method
from lnas.methods.context import Record, Run
from lnas.methods.divs_pnas import DivsPnas
from lnas.methods.settings import Export, Shortlist

HEADLINE = ("architecture", "channels", "cells", "params", "macs", "valid", "test", "measured", "world_size")
COUNTS = ("valid_examples", "test_examples")


class Study(Method):
    def part(self, run: Run, name: str, **changes: Any) -> Run:
        return run.child(name, export=Export(pt2=False, onnx=False, report=False), **changes)

    def headline(self, title: str, results: list[Record]) -> Record:
        """A study's own architecture is that of its best part by validation."""
        best = max(results, key=lambda result: result["valid"] or 0)
        return {"method": title, **{key: best.get(key) for key in HEADLINE + COUNTS}}


@settings
class PnasStudy(Study):
    seeds: Count = 5

    def check(self, run: Run) -> None:
        if not run.settings.diversity.delta:
            raise InputError("This study compares top-M with diverse M-best, so diversity.delta must be above 0.")
        DivsPnas().check(run)

    def seeds_of(self, run: Run) -> range:
        return range(run.settings.seed, run.settings.seed + self.seeds)

    def searches(self, run: Run, seed: int) -> dict[str, Run]:
        diversities = {"PNAS": replace(run.settings.diversity, delta=0), "Divs-PNAS": run.settings.diversity}
        return {
            name: self.part(run, f"{name.lower()}-{seed}", seed=seed, diversity=d) for name, d in diversities.items()
        }

    def variant(self, search: Run, name: str, **changes: Any) -> Record:
        """Another model from the same search."""
        found, part = DivsPnas().found(search), search.child(name, **changes)
        part.stage("search", lambda: found)
        return DivsPnas()(part)


class DiversityStudy(PnasStudy):
    """Figures 3 to 5 and Table II."""

    def result(self, run: Run) -> Record:
        results, found = [], dict[str, list[list[Record]]]()
        for seed in self.seeds_of(run):
            for name, part in self.searches(run, seed).items():
                results.append(DivsPnas()(part))
                rows = DivsPnas().found(part)["candidates"]
                found.setdefault(name, []).append([row for row in rows if row["score"] is not None])
        levels = range(1, max(row["level"] for row in found["PNAS"][0]) + 1)
        scores = {
            name: [[[row["score"] for row in rows if row["level"] == level] for rows in seeds] for level in levels]
            for name, seeds in found.items()
        }
        table = []
        for level, top, diverse in list(zip(levels, scores["PNAS"], scores["Divs-PNAS"], strict=True))[1:]:
            means = [[float(np.mean(seed)) for seed in arm] for arm in (top, diverse)]
            table.append(
                {
                    "Blocks": level,
                    "PNAS mean, %": percent(means[0]),
                    "Divs-PNAS mean, %": percent(means[1]),
                    "PNAS best, %": percent(list(map(max, top))),
                    "Divs-PNAS best, %": percent(list(map(max, diverse))),
                    "p over cells": p_greater(np.concatenate(diverse).tolist(), np.concatenate(top).tolist()),
                    "p over seeds": p_greater(means[1], means[0]),
                }
            )
        last = {
            name: [row["architecture"] for row in seeds[0] if row["level"] == levels[-1]]
            for name, seeds in found.items()
        }
        cells = [Architecture.parse(text) for texts in last.values() for text in texts]
        return self.headline("PNAS against Divs-PNAS", results) | {
            "tables": {f"Validation over {self.seeds} seeds. A small p favours Divs-PNAS (Table II)": table},
            "scores_by_level": scores,
            "map": {"methods": [name for name, texts in last.items() for _ in texts], "points": _tsne(run, cells)},
        }


def _tsne(run: Run, cells: list[Architecture]) -> list[list[float]]:
    from sklearn.manifold import TSNE

    distances, perplexity = distance_matrix(cells, run.settings.diversity), min(30, (len(cells) - 1) / 3)
    return (
        TSNE(metric="precomputed", init="random", perplexity=perplexity, random_state=0)
        .fit_transform(distances)
        .tolist()
    )


@settings
class SizeStudy(PnasStudy):
    """Tables III and IV. `sizes` holds pairs (N, F): 3N cells of F channels."""

    sizes: tuple[tuple[Count, Count], ...] = ((6, 32), (4, 66), (3, 48))

    def check(self, run: Run) -> None:
        for n, f in self.sizes:
            super().check(run.child("", retrain=replace(run.settings.retrain, cells=3 * n, channels=f)))

    def result(self, run: Run) -> Record:
        groups: dict[tuple[int, int, str], list[Record]] = {}
        for seed in self.seeds_of(run):
            for name, search in self.searches(run, seed).items():
                for n, f in self.sizes:
                    retrain = replace(run.settings.retrain, cells=3 * n, channels=f)
                    groups.setdefault((n, f, name), []).append(self.variant(search, f"n{n}-f{f}", retrain=retrain))
        rows = [
            {"N": n, "F": f, "Method": name, "Top-1, %": _tested(results, "test"), "Top-5, %": _tested(results, "top5")}
            | {
                label: round(np.mean([r[key] for r in results]))
                for label, key in (("Parameters", "params"), ("Multiply-adds", "macs"))
            }
            for (n, f, name), results in sorted(groups.items())
        ]
        results = [result for group in groups.values() for result in group]
        return self.headline("Cells at several sizes", results) | {
            "tables": {f"Test accuracy over {self.seeds} seeds (Tables III and IV)": rows}
        }


@settings
class EnsembleStudy(PnasStudy):
    """The vote of the top M of a PNAS search against the vote of its diverse M-best."""

    members: Count = 5

    def check(self, run: Run) -> None:
        if self.members < 2:
            raise InputError("method.members must be at least 2 for a vote.")
        super().check(run.child("", shortlist=Shortlist(size=self.members, combine="vote")))

    def result(self, run: Run) -> Record:
        votes: dict[str, list[Record]] = {}
        for seed in self.seeds_of(run):
            search = self.searches(run, seed)["PNAS"]
            for selection in ("top", "diverse"):
                chosen = Shortlist(size=self.members, selection=selection, combine="vote")
                vote = self.variant(search, selection, shortlist=chosen, diversity=run.settings.diversity)
                votes.setdefault(selection, []).append(vote)
        rows = [
            {"Members": f"{name} {self.members}", "Test accuracy, %": _tested(results, "test")}
            for name, results in votes.items()
        ]
        return self.headline("Voting ensembles", [*votes["top"], *votes["diverse"]]) | {
            "tables": {f"Over {self.seeds} seeds": rows}
        }


def _tested(results: list[Record], key: str) -> str:
    values = [result[key] for result in results if result.get(key) is not None and result["measured"] == "retraining"]
    return percent(values) if values else "not measured"
