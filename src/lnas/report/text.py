"""A result in words, for the terminal and the report alike."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from lnas.core.statistics import interval
from lnas.core.summary import ERRORS, Point, Score, Summary
from lnas.core.units import bytes_text, latency_text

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
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:.4g}"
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


def estimate_text(value: float, error: float | None) -> str:
    """To two digits of the standard error, however small both are."""
    scale = error if error and math.isfinite(error) else abs(value) / 10
    decimals = min(max(1 - math.floor(math.log10(scale)), 0), 9) if scale else 0
    known = [value, error] if error is not None and math.isfinite(error) else [value]
    return "\u00a0±\u00a0".join(f"{number:.{decimals}f}" for number in known)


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


def front_table(front: Sequence[Point], metric: str) -> list[dict[str, Any]]:
    return [
        {
            "folder": point.folder,
            "latency": point.latency_ms and latency_text(point.latency_ms),
            "model.onnx": point.bytes and bytes_text(point.bytes),
            "parameters": point.params,
            "validation": point.valid and score_text(metric, point.valid),
            "test": point.test and score_text(metric, point.test),
            "recommended": point.is_recommended,
        }
        for point in front
    ]


def stages_table(summary: Summary) -> list[dict[str, str]]:
    """An architecture of the device space, which reads badly as a list of nodes."""
    if not (summary.architecture and _is_device(summary)):
        return []
    shrink, stem, head, *rest = (edge.operation for edge in summary.architecture.edges)
    widths, layers = [width.removeprefix("c") for width in rest[:3]], np.reshape(rest[3:], (3, -1))
    factor = int(shrink.removeprefix("shrink"))
    rows = [
        ("input", f"averaged over {factor} × {factor}" if factor > 1 else "as it is", ""),
        ("stem", stem, widths[0]),
    ]
    rows += [(f"stage {at + 1}", ", ".join(own[own != "skip"]), widths[at]) for at, own in enumerate(layers)]
    return [dict(zip(("part", "layers", "width"), row, strict=True)) for row in [*rows, ("head", head, "")] if row[1]]


def _is_device(summary: Summary) -> bool:
    return bool(summary.architecture and summary.architecture.space == "device")


def facts(summary: Summary) -> dict[str, str]:
    shown = {}
    source = "" if summary.measured in ("retraining", None) else f", from {summary.measured}"
    for title, split in (("Test", "test"), ("Validation", "valid")):
        scores = summary.metrics.get(split, {})
        for metric in dict.fromkeys([summary.metric, "accuracy"]):
            if metric in scores:
                name = title if summary.metric == "accuracy" else f"{title} {metric_title(metric)}"
                shown[name + source] = score_text(metric, scores[metric])
    if summary.int8 and (quantised := summary.deployed("test") or summary.deployed("valid")):
        shown["Test in 8 bits" if summary.deployed("test") else "In 8 bits"] = score_text(summary.metric, quantised)
    if summary.stock and summary.searched and None not in (summary.stock.valid, summary.searched.valid):
        plain, found = (value_text(summary.metric, each.valid or 0) for each in (summary.stock, summary.searched))
        shown["Stock ResNet"] = f"{'ships' if summary.stock.kept else 'lost'}, validating at {plain} against {found}"
    if summary.latency_ms and summary.bytes:
        shown |= {"Latency": latency_text(summary.latency_ms), "model.onnx": bytes_text(summary.bytes)}
    if summary.score is not None:
        shown["The search's own score"] = cell_text(summary.score)
    if summary.params is not None:
        shown |= {"Parameters": f"{summary.params:,}", "Multiply-adds": f"{summary.macs:,}"}
    if cut := summary.pretrained:
        shown["Weights"] = f"{cut.model}, from {cut.source}"
        shown |= {"Licence": cut.licence} if cut.licence else {}
        shown |= {"Input": "{} × {}".format(*cut.sides), "Stops": cut.stop}
    elif summary.params is not None and not _is_device(summary):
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
    elif stages := stages_table(summary):
        lines += [table(stages), "", str(summary.architecture), ""]
    elif summary.architecture:
        for (group, target), edges in groupby(summary.architecture.edges, lambda edge: edge[:2]):
            lines.append(f"  {group} {target} = " + " + ".join(f"{edge.operation}({edge.source})" for edge in edges))
        lines += ["", str(summary.architecture), ""]
    shown = facts(summary) | {"Files": str(folder)}
    if (folder / "report.html").exists():
        shown["Report"] = str(folder / "report.html")
    lines += [f"{name:{max(map(len, shown))}}  {value}" for name, value in shown.items()]
    lines += [f"\n{title}\n{table(rows)}" for title, rows in summary.tables.items() if rows]
    lines += [f"\n{table(front_table(summary.front, summary.metric))}"] if summary.front else []
    lines += [f"Warning: {warning}" for warning in summary.warnings]
    return "\n".join([*lines, summary.conclusion]).rstrip()
