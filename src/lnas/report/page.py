"""`report.html`, made from a run's files alone. It loads nothing from elsewhere and runs no script."""

import base64
import csv
import io
import math
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.findings import CandidateFindings, Findings, SupernetFindings, Trial
from lnas.core.summary import HALVES, Mistakes, Part, Summary, share_score
from lnas.report import decision
from lnas.report.evidence import Rivals, choices
from lnas.report.text import (
    cell_text,
    estimate_text,
    facts,
    front_table,
    interval_text,
    metric_title,
    metrics_table,
    stages_table,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = list[dict[str, Any]]

# Class names are the user's text, so a dollar sign must not start a formula.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def save(figure: "Figure", stem: Path) -> str:
    """Write the figure as SVG and PDF, and return it as an image's address."""
    content = {}
    for kind in ("svg", "pdf"):
        figure.savefig(buffer := io.BytesIO(), format=kind)
        figure.set_layout_engine("none")  # The layout is found once.
        content[kind] = buffer.getvalue()
        storage.write(stem.with_suffix(f".{kind}"), content[kind])
    return "data:image/svg+xml;base64," + base64.b64encode(content["svg"]).decode()


def write(folder: Path, summary: Summary) -> None:
    import jinja2
    import matplotlib

    path = folder / "search.json"
    findings = Findings.read(storage.read_json(path)) if path.exists() else Findings()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        pictures = {
            name: (caption, save(figure, folder / "figures" / name))
            for name, caption, figure in _figures(folder, summary, findings)
        }
    mistakes = folder / "mistakes.json"
    template = jinja2.Template(Path(__file__).with_name("page.html.jinja").read_text("utf-8"), autoescape=True)
    page = template.render(
        result=summary,
        score=decision.score(summary),
        baselines=list(decision.baselines(summary)),
        costs=decision.costs(summary),
        front=front_table(summary.front or [], summary.metric),
        front_picture=pictures.pop("front", None),
        recalls=decision.recalls(summary),
        mistakes=Mistakes.read(storage.read_json(mistakes)) if mistakes.exists() else None,
        loading=decision.loading(folder),
        facts=facts(summary),
        pictures=pictures.values(),
        stages=stages_table(summary),
        tables=summary.tables | dict(_tables(summary, findings)),
        cell=cell_text,
    )
    storage.write(folder / "report.html", page)


def _figures(folder: Path, summary: Summary, findings: Findings) -> Iterator[tuple[str, str, "Figure"]]:
    from lnas.report import figures, study_figures

    yield from study_figures.of_study(summary)
    if not (architecture := summary.architecture):
        return
    if summary.front and all(point.valid for point in summary.front):
        caption = "Each budget's model, with 95 % intervals"
        yield "front", caption, study_figures.front(summary.front, metric_title(summary.metric))
    if summary.pretrained:
        caption = "What each part of the pretrained network was worth, with one standard error, and what was kept"
        yield "parts", caption, figures.parts(summary.pretrained.parts)
    else:
        yield from _cell_figures(architecture, findings)
    if isinstance(findings, CandidateFindings):
        yield "candidates", "The candidates", figures.candidates(findings.candidates)
    stages = {
        path.stem: list(csv.DictReader(path.read_text("utf-8").splitlines()))
        for path in sorted(folder.glob("metrics/*.csv"))
    }
    if curves := {stage: rows for stage, rows in stages.items() if rows and "train_loss" in rows[0]}:
        yield "learning", "Learning curves", figures.learning_curves(curves, metric_title(summary.metric))
    if summary.confusion and summary.classes:
        caption = "Confusion matrix on the test split"
        yield "confusion", caption, figures.confusion(summary.confusion, summary.classes)


def _cell_figures(architecture: Architecture, findings: Findings) -> Iterator[tuple[str, str, "Figure"]]:
    from lnas.report import drawing, figures

    edges = choices(findings) if isinstance(findings, SupernetFindings) else []
    drawn = () if architecture.space == "device" else architecture.edges  # Its stages are a table.
    palette = drawing.colours([edge.operation for edge in chain(drawn, *(rivals.edges for rivals in edges))])
    caption = "The architecture. Grey nodes are inputs, and every other node sums its edges"
    if drawn:
        yield "cells", caption, drawing.cells(architecture, palette)
    if isinstance(findings, SupernetFindings) and findings.updates and edges:
        if findings.shapley_values():
            caption = "Shapley values, averaged over the updates, with one standard error. Each edge's winner is first"
            yield "shapley", caption, figures.shapley_values(edges, palette)
        caption = "α of each edge, with time running left to right"
        yield "alpha", caption, figures.alpha_history(edges, findings.updates, palette)


def _tables(summary: Summary, findings: Findings) -> Iterator[tuple[str, Rows]]:
    yield "Metrics", metrics_table(summary.metrics)
    if summary.int8:
        yield "Metrics in 8 bits", metrics_table(summary.int8.metrics)
    if summary.shortlist:
        rows = [member.dump() for member in summary.shortlist]
        yield "Shortlist", _with_intervals(rows, "valid", summary.metric, summary.valid_examples)
    if summary.screen and summary.pretrained:
        rows = [
            {"likelihood": trial.score, "kept": trial.architecture == summary.architecture} | _cut(trial)
            for trial in summary.screen
        ]
        yield "The screen: each cut on validation images, under a fitted head", rows
    elif summary.screen:
        rows = [{"argmax": not place} | _row(trial) for place, trial in enumerate(summary.screen)]
        rows.sort(key=lambda row: math.inf if row["score"] is None else -row["score"])
        title = "The screen: validation after a short training"
        yield title, _with_intervals(rows, "score", summary.metric, summary.proxy_examples)
    if isinstance(findings, CandidateFindings):
        yield "Levels, and the surrogate's accuracy on the cells that it chose", [row.dump() for row in findings.levels]
        scores = findings.scores()
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:10]
        rows = [{"score": scores[cell], "architecture": str(cell)} for cell in best]
        yield "The best candidates", _with_intervals(rows, "score", summary.metric, summary.proxy_examples)
    if summary.pretrained:
        yield "Parts", list(map(_part, summary.pretrained.parts))
    elif isinstance(findings, SupernetFindings) and findings.updates and summary.architecture:
        has_values = findings.shapley_values() is not None
        yield "Edges", [_edge(rivals, summary.architecture, has_values) for rivals in choices(findings)]


def _row(trial: Trial) -> dict[str, Any]:
    return {"architecture": str(trial.architecture), "score": trial.score, "seconds": trial.seconds}


def _cut(trial: Trial) -> dict[str, Any]:
    side, stop, *widths = (edge.operation for edge in trial.architecture.edges)
    return {"input": side, "stop": stop, "widths": " ".join(width.removeprefix("c") for width in widths)}


def _part(part: Part) -> dict[str, Any]:
    row: dict[str, Any] = {"part": part.name, "units": part.units, "kept": part.kept}
    for half in HALVES:
        row[f"φ of the {half}"] = estimate_text(*part.worth[half]) if half in part.worth else ""
    return row


def _with_intervals(rows: Rows, key: str, metric: str, examples: int | None) -> Rows:
    """An accuracy's interval follows from its count. Another metric's would need each example's prediction."""
    if not examples:
        return rows
    extended = []
    for row in rows:
        evidence: dict[str, Any] = {key: row[key], "examples": examples}
        if metric == "accuracy":
            score = None if row[key] is None else share_score(row[key], examples)
            evidence["95 % interval"] = interval_text(metric, score)
        extended.append(evidence | row)
    return extended


def _edge(rivals: Rivals, architecture: Architecture, has_values: bool) -> dict[str, Any]:
    winner, runner_up = rivals.edges[:2]
    row = {"edge": rivals.title.replace(" ", "\u00a0"), "winner": winner.operation, "runner-up": runner_up.operation}
    if has_values:
        for place, name in enumerate(("winner's φ", "runner-up's φ")):
            row[name] = estimate_text(rivals.values[place], rivals.stderr[place])
        row["ties with"] = ", ".join(rivals.ties)
    return row | {"in the cell": ", ".join(edge.operation for edge in rivals.edges if edge in architecture.edges)}
