"""A result in words, for the terminal and the report alike."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from lnas.core.architecture import Architecture
from lnas.core.statistics import score_interval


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


def interval_text(score: float | None, examples: int | None) -> str | None:
    if score is None or not examples:
        return None
    return "{:.1%} to {:.1%}".format(*score_interval(score, examples))


def score_text(score: float, examples: int | None) -> str:
    """A benchmark's table gives no count."""
    evidence = f" of {examples:,} (95 % interval {interval_text(score, examples)})" if examples else ""
    return f"{score:.2%}{evidence}"


def facts(result: Mapping[str, Any]) -> dict[str, str]:
    shown = {}
    source = "" if result.get("measured") in ("retraining", None) else f", from {result.get('measured')}"
    for name, key in (("Test", "test"), ("Validation", "valid")):
        if result.get(key) is not None:
            shown[name + source] = score_text(result[key], result.get(f"{key}_examples"))
    if result.get("score") is not None:
        shown["The search's own score"] = cell_text(result["score"])
    if result.get("params") is not None:
        shown |= {"Parameters": f"{result['params']:,}", "Multiply-adds": f"{result['macs']:,}"}
        shown["Channels × cells"] = f"{result['channels']} × {result['cells']}"
    if (votes := sum(member["kept"] for member in result.get("shortlist", []))) > 1:
        shown["Ensemble"] = f"{votes} models vote"
    if result.get("search_seconds", 0) >= 0.5:
        shown["Search cost"] = duration(result["search_seconds"])
    if "evaluated" in result:
        shown["Candidates"] = f"{len(result['evaluated']):,}"
    if "screen" in result:
        scores = [row["score"] or 0 for row in result["screen"]]
        shown["Screen"] = f"{sum(score > scores[0] for score in scores)} of {len(scores) - 1} rivals did better"
    if benchmark := result.get("benchmark"):
        parts = [f"{name} {benchmark[name]:.2%}" for name in ("valid", "test") if name in benchmark]
        shown["Benchmark"] = ", ".join(parts) + (f", rank {benchmark['rank']:,}" if "rank" in benchmark else "")
    return shown


def summary(result: Mapping[str, Any], folder: Path) -> str:
    lines = ["", str(result["method"])]
    if "architecture" in result:
        for (group, target), edges in groupby(Architecture.parse(result["architecture"]).edges, lambda edge: edge[:2]):
            lines.append(f"  {group} {target} = " + " + ".join(f"{edge.operation}({edge.source})" for edge in edges))
        lines += ["", result["architecture"], ""]
    shown = facts(result) | {"Files": str(folder)}
    if (folder / "report.html").exists():
        shown["Report"] = str(folder / "report.html")
    lines += [f"{name:{max(map(len, shown))}}  {value}" for name, value in shown.items()]
    lines += [f"\n{title}\n{table(rows)}" for title, rows in result.get("tables", {}).items() if rows]
    lines += [f"Warning: {warning}" for warning in result.get("warnings", [])]
    return "\n".join([*lines, result.get("conclusion", "")]).rstrip()
