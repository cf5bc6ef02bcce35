"""The Diversity paper's studies that set PNAS against Divs-PNAS."""

from dataclasses import field, replace
from typing import Any

import numpy as np

from lnas import pipeline
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings, Trial
from lnas.core.settings import Count, settings
from lnas.core.statistics import p_greater, percent
from lnas.core.summary import Summary
from lnas.methods.divs_pnas import DivsPnas
from lnas.methods.problem import Problem
from lnas.methods.settings import Shortlist
from lnas.studies.base import Study, headline, part


@settings
class PnasStudy(Study):
    search: DivsPnas = field(default_factory=DivsPnas)
    """PNAS is the same search with δ = 0."""
    seeds: Count = 5

    def check(self, problem: Problem) -> None:
        if not self.search.diversity.delta:
            raise InputError("This study compares top-M with diverse M-best, so diversity.delta must be above 0.")
        pipeline.check(self.search, problem)
        if problem.task.kind != "single_label":
            raise InputError("This study reports accuracies, so it needs one class for each example.")

    def seeds_of(self, problem: Problem) -> range:
        return range(problem.settings.seed, problem.settings.seed + self.seeds)

    def searches(self, problem: Problem, seed: int) -> dict[str, tuple[DivsPnas, Problem]]:
        plain = replace(self.search, diversity=replace(self.search.diversity, delta=0))
        searches = {}
        for name, method in {"PNAS": plain, "Divs-PNAS": self.search}.items():
            shortlist = replace(problem.settings.shortlist, diversity=method.diversity)
            searches[name] = method, part(problem, f"{name.lower()}-{seed}", seed=seed, shortlist=shortlist)
        return searches


def _variant(method: DivsPnas, searched: Problem, name: str, **changes: Any) -> Summary:
    """Another model from the same search."""
    findings, problem = pipeline.search(method, searched), searched.part(name, **changes)
    problem.store.stage("search", type(findings), lambda: findings)
    return pipeline.run(method, problem)


@settings
class DiversityStudy(PnasStudy):
    """Figures 3 to 5 and Table II."""

    def conduct(self, problem: Problem) -> Summary:
        summaries, found = [], dict[str, list[list[Trial]]]()
        for seed in self.seeds_of(problem):
            for name, (method, own) in self.searches(problem, seed).items():
                summaries.append(pipeline.run(method, own))
                findings = pipeline.search(method, own)
                assert isinstance(findings, CandidateFindings)
                found.setdefault(name, []).append([trial for trial in findings.candidates if trial.score is not None])
        levels = range(1, max(trial.level or 0 for trial in found["PNAS"][0]) + 1)
        scores = {
            name: [[_scores(trials, level) for trials in seeds] for level in levels] for name, seeds in found.items()
        }
        by_level = zip(levels, scores["PNAS"], scores["Divs-PNAS"], strict=True)
        table = [_comparison(level, top, diverse) for level, top, diverse in by_level if level > 1]
        last = [(name, trial) for name, seeds in found.items() for trial in seeds[0] if trial.level == levels[-1]]
        points = _tsne([trial.architecture for _, trial in last], self.search.diversity)
        return headline("PNAS against Divs-PNAS", summaries).updated(
            tables={f"Validation over {self.seeds} seeds. A small p favours Divs-PNAS (Table II)": table},
            scores_by_level=scores,
            map={"methods": [name for name, _ in last], "points": points},
        )


def _scores(trials: list[Trial], level: int) -> list[float]:
    return [trial.score for trial in trials if trial.level == level and trial.score is not None]


def _comparison(level: int, top: list[list[float]], diverse: list[list[float]]) -> dict[str, Any]:
    """From each seed's scores."""
    top_means, diverse_means = ([float(np.mean(seed)) for seed in arm] for arm in (top, diverse))
    return {
        "Blocks": level,
        "PNAS mean, %": percent(top_means),
        "Divs-PNAS mean, %": percent(diverse_means),
        "PNAS best, %": percent(list(map(max, top))),
        "Divs-PNAS best, %": percent(list(map(max, diverse))),
        "p over cells": p_greater(np.concatenate(diverse).tolist(), np.concatenate(top).tolist()),
        "p over seeds": p_greater(diverse_means, top_means),
    }


def _tsne(cells: list[Architecture], diversity: Diversity) -> list[list[float]]:
    from sklearn.manifold import TSNE

    distances, perplexity = distance_matrix(cells, diversity), min(30, (len(cells) - 1) / 3)
    return (
        TSNE(metric="precomputed", init="random", perplexity=perplexity, random_state=0)
        .fit_transform(distances)
        .tolist()
    )


@settings
class SizeStudy(PnasStudy):
    """Tables III and IV. `sizes` holds pairs (N, F): 3N cells of F channels."""

    sizes: tuple[tuple[Count, Count], ...] = ((6, 32), (4, 66), (3, 48))

    def check(self, problem: Problem) -> None:
        for n, f in self.sizes:
            super().check(problem.part("", retrain=replace(problem.settings.retrain, cells=3 * n, channels=f)))

    def conduct(self, problem: Problem) -> Summary:
        groups: dict[tuple[int, int, str], list[Summary]] = {}
        for seed in self.seeds_of(problem):
            for name, search in self.searches(problem, seed).items():
                for n, f in self.sizes:
                    retrain = replace(problem.settings.retrain, cells=3 * n, channels=f)
                    groups.setdefault((n, f, name), []).append(_variant(*search, f"n{n}-f{f}", retrain=retrain))
        rows = [
            {
                "N": n,
                "F": f,
                "Method": name,
                "Top-1, %": _tested(summaries, "accuracy"),
                "Top-5, %": _tested(summaries, "top5"),
                "Parameters": round(np.mean([summary.params or 0 for summary in summaries])),
                "Multiply-adds": round(np.mean([summary.macs or 0 for summary in summaries])),
            }
            for (n, f, name), summaries in sorted(groups.items())
        ]
        summary = headline("Cells at several sizes", [summary for group in groups.values() for summary in group])
        return summary.updated(tables={f"Test accuracy over {self.seeds} seeds (Tables III and IV)": rows})


@settings
class EnsembleStudy(PnasStudy):
    """The vote of the top M of a PNAS search against the vote of its diverse M-best."""

    members: Count = 5

    def check(self, problem: Problem) -> None:
        if self.members < 2:
            raise InputError("method.members must be at least 2 for a vote.")
        super().check(problem.part("", shortlist=Shortlist(size=self.members, combine="vote")))

    def conduct(self, problem: Problem) -> Summary:
        votes: dict[str, list[Summary]] = {}
        for seed in self.seeds_of(problem):
            search = self.searches(problem, seed)["PNAS"]
            for name in ("top", "diverse"):
                chosen = Shortlist(size=self.members, selection=name, combine="vote", diversity=self.search.diversity)
                votes.setdefault(name, []).append(_variant(*search, name, shortlist=chosen))
        rows = [
            {"Members": f"{name} {self.members}", "Test accuracy, %": _tested(summaries, "accuracy")}
            for name, summaries in votes.items()
        ]
        summary = headline("Voting ensembles", [*votes["top"], *votes["diverse"]])
        return summary.updated(tables={f"Over {self.seeds} seeds": rows})


def _tested(summaries: list[Summary], metric: str) -> str:
    tests = [summary.metrics.get("test", {}) for summary in summaries if summary.measured == "retraining"]
    values = [test[metric]["value"] for test in tests if metric in test]
    return percent(values) if values else "not measured"
