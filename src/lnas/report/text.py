"""A result in words, for the terminal and the report alike."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from lnas.core.statistics import interval
from lnas.core.summary import ERRORS, Score, Summary

_TITLES = {"auc": "AUC", "f1": "F1", "mae": "MAE", "r2": "R²", "rmse": "RMSE", "top5": "top-5 accuracy"}
_FRACTIONS = ("auc", "r2")
"""The metrics from 0 to 1 that custom does not write as percentages."""


def duration(seconds: float) -> str:
    for unit, length, limit in (("s", 1, 90), ("min", 60, 90), ("h", 3600, 48)):
        if seconds < length * limit:
            return f"{max(1, round(seconds / length))} {unit}"
    return f"{seconds / 86400:.0f} days"


def cell_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
    return "" if value is None else str(value)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """In Markdown, which also reads well as it is."""
    names = list({name: None for row in rows for name in row})
    lines = [names, *([cell_text(row.get(name)) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def metric_title(metric: str) -> str:
    if metric.startswith("recall/"):
        return f"recall of {metric.removeprefix('recall/')}"
    return _TITLES.get(metric, metric.replace("_", " "))


def value_text(metric: str, value: float, decimals: int = 2) -> str:
    if metric in ERRORS:
        return f"{value:.4g}"
    return f"{value:.3f}" if metric in _FRACTIONS else f"{value:.{decimals}%}"


def mean_text(metric: str, values: np.ndarray) -> str:
    """With the half-width of its interval."""
    return " ± ".join(value_text(metric, number) for number in interval(values) if number is not None)


def interval_text(metric: str, score: Score | None) -> str | None:
    if not (score and score["interval"]):
        return None
    return " to ".join(value_text(metric, end, 1) for end in score["interval"])


def score_text(metric: str, score: Score) -> str:
    text = value_text(metric, score["value"]) + (f" of {score['examples']:,}" if score["examples"] else "")
    return f"{text} (95 % interval {interval_text(metric, score)})" if score["interval"] else text


def metrics_table(metrics: Mapping[str, Mapping[str, Score]]) -> list[dict[str, str]]:
    """A row for each metric and a column for each split."""
    names = dict.fromkeys(name for scores in metrics.values() for name in scores)
    return [
        {"metric": metric_title(name)}
        | {split: score_text(name, scores[name]) if name in scores else "" for split, scores in metrics.items()}
        for name in names
    ]


def facts(summary: Summary) -> dict[str, str]:
    shown = {}
    source = "" if summary.measured in ("retraining", None) else f", from {summary.measured}"
    for title, split in (("Test", "test"), ("Validation", "valid")):
        scores = summary.metrics.get(split, {})
        for metric in dict.fromkeys([summary.metric, "accuracy"]):
            if metric in scores:
                name = title if summary.metric == "accuracy" else f"{title} {metric_title(metric)}"
                shown[name + source] = score_text(metric, scores[metric])
    if summary.score is not None:
        shown["The search's own score"] = cell_text(summary.score)
    if summary.params is not None:
        shown |= {"Parameters": f"{summary.params:,}", "Multiply-adds": f"{summary.macs:,}"}
    if cut := summary.pretrained:
        shown["Weights"] = f"{cut.model}, from {cut.source}"
        shown |= {"Licence": cut.licence} if cut.licence else {}
        shown |= {"Input": "{} × {}".format(*cut.sides), "Stops": cut.stop}
    elif summary.params is not None:
        shown["Channels × cells"] = f"{summary.channels} × {summary.cells}"
    if (votes := sum(member.kept for member in summary.shortlist or [])) > 1:
        shown["Ensemble"] = f"{votes} models vote"
    if summary.search_seconds >= 0.5:
        shown["Search cost"] = duration(summary.search_seconds)
    if summary.evaluated:
        shown["Candidates"] = f"{len(summary.evaluated):,}"
    if summary.screen and len(summary.screen) > 1:
        own, *rivals = (-math.inf if trial.score is None else trial.score for trial in summary.screen)
        shown["Screen"] = f"{sum(rival > own for rival in rivals)} of {len(rivals)} rivals did better"
    if benchmark := summary.benchmark:
        parts = [f"{name} {benchmark[name]:.2%}" for name in ("valid", "test") if name in benchmark]
        shown["Benchmark"] = ", ".join(parts) + (f", rank {benchmark['rank']:,}" if "rank" in benchmark else "")
    return shown


def summary_text(summary: Summary, folder: Path) -> str:
    lines = [summary.method]
    if summary.pretrained:
        parts = summary.pretrained.parts
        last = max((place for place, part in enumerate(parts) if part.kept), default=0)
        lines += [
            f"  {part.name} keeps {part.kept} of {part.units}" for part in parts[: last + 1] if part.kept < part.units
        ]
        lines += [""]
    elif summary.architecture:
        for (group, target), edges in groupby(summary.architecture.edges, lambda edge: edge[:2]):
            lines.append(f"  {group} {target} = " + " + ".join(f"{edge.operation}({edge.source})" for edge in edges))
        lines += ["", str(summary.architecture), ""]
    shown = facts(summary) | {"Files": str(folder)}
    if (folder / "report.html").exists():
        shown["Report"] = str(folder / "report.html")
    lines += [f"{name:{max(map(len, shown))}}  {value}" for name, value in shown.items()]
    lines += [f"\n{title}\n{table(rows)}" for title, rows in summary.tables.items() if rows]
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    return "\n".join([*lines, summary.conclusion]).rstrip()
