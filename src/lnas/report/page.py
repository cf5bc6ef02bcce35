"""`report.html`, made from a run's files alone. It loads nothing from elsewhere and runs no script."""

import base64
import csv
import io
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.report.evidence import choices
from lnas.report.text import cell_text, facts, interval_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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


def write(folder: Path, result: dict[str, Any] | None = None) -> None:
    import jinja2
    import matplotlib

    result = result or storage.read_json(folder / "result.json")
    found = storage.read_json(folder / "search.json") if (folder / "search.json").exists() else {}
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        pictures = [
            (caption, save(figure, folder / "figures" / name))
            for name, caption, figure in _figures(folder, result, found)
        ]
    template = jinja2.Template(Path(__file__).with_name("page.html.jinja").read_text("utf-8"), autoescape=True)
    tables = result.get("tables", {}) | dict(_tables(result, found))
    page = template.render(result=result, facts=facts(result), pictures=pictures, tables=tables, cell=cell_text)
    storage.write(folder / "report.html", page)


def _figures(folder: Path, result: dict[str, Any], found: dict[str, Any]) -> Iterator[tuple[str, str, "Figure"]]:
    from lnas.report import drawing, figures, study_figures

    yield from study_figures.of_study(result)
    if "architecture" not in result:
        return
    architecture = Architecture.parse(result["architecture"])
    palette = drawing.colours([edge[3] for edge in [*architecture.edges, *found.get("edges", [])]])
    yield (
        "cells",
        "The architecture. Grey nodes are inputs, and every other node sums its edges",
        drawing.cells(architecture, palette),
    )
    if found.get("updates") and (edges := choices(found)):
        if "values" in found["updates"][0]:
            caption = "Shapley values, averaged over the updates, with one standard error. Each edge's winner is first"
            yield "shapley", caption, figures.shapley_values(edges, palette)
        yield (
            "alpha",
            "α of each edge, with time running left to right",
            figures.alpha_history(edges, found["updates"], palette),
        )
    if "candidates" in found:
        yield "candidates", "The candidates", figures.candidates(found["candidates"])
    stages = {
        path.stem: list(csv.DictReader(path.read_text("utf-8").splitlines()))
        for path in sorted(folder.glob("metrics/*.csv"))
    }
    if curves := {stage: rows for stage, rows in stages.items() if rows and "train_loss" in rows[0]}:
        yield "learning", "Learning curves", figures.learning_curves(curves)
    if result.get("confusion"):
        yield (
            "confusion",
            "Confusion matrix on the test split",
            figures.confusion(result["confusion"], result["classes"]),
        )


def _with_intervals(rows: list[dict[str, Any]], key: str, examples: int | None) -> list[dict[str, Any]]:
    if not examples:
        return rows
    return [
        {key: row[key], "examples": examples, "95 % interval": interval_text(row[key], examples)} | row for row in rows
    ]


def _tables(result: dict[str, Any], found: dict[str, Any]) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    examples = result.get("proxy_examples")
    if "shortlist" in result:
        yield "Shortlist", _with_intervals(result["shortlist"], "valid", result.get("valid_examples"))
    if "screen" in result:
        rows = [{"argmax": not place} | row for place, row in enumerate(result["screen"])]
        rows.sort(key=lambda row: -(row["score"] or 0))
        yield "The screen: validation after a short training", _with_intervals(rows, "score", examples)
    if "levels" in found:
        yield "Levels, and the surrogate's accuracy on the cells that it chose", found["levels"]
    if "candidates" in found:
        scored = {row["architecture"]: row["score"] for row in found["candidates"] if row["score"] is not None}
        best = sorted(scored, key=scored.__getitem__, reverse=True)[:10]
        rows = [{"score": scored[text], "architecture": text} for text in best]
        yield "The best candidates", _with_intervals(rows, "score", examples)
    if found.get("updates") and (edges := choices(found)):
        kept, rows = set(Architecture.parse(result["architecture"]).edges), []
        for choice in edges:
            row = {
                "edge": choice.title.replace(" ", "\u00a0"),
                "winner": choice.edges[0].operation,
                "runner-up": choice.edges[1].operation,
            }
            if "values" in found["updates"][0]:
                for place, name in enumerate(("winner's φ", "runner-up's φ")):
                    row[name] = f"{choice.values[place]:.4f}\u00a0±\u00a0{choice.stderr[place]:.4f}"
                row["ties with"] = ", ".join(choice.ties)
            rows.append(row | {"in the cell": ", ".join(edge.operation for edge in choice.edges if edge in kept)})
        yield "Edges", rows
