"""What a report opens with: whether the model is good enough, whether it fits, and how to load it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lnas.core.summary import Summary
from lnas.core.units import bytes_text, latency_text
from lnas.report.text import interval_text, metric_title, value_text

Rows = list[dict[str, Any]]
MOST_RECALLS = 30
_COSTS: dict[str, tuple[str, str, Callable[[Any], str]]] = {
    "latency": ("Latency", "latency_ms", latency_text),
    "bytes": ("model.onnx", "bytes", bytes_text),
    "params": ("Parameters", "params", "{:,.0f}".format),
    "macs": ("Multiply-adds", "macs", "{:,.0f}".format),
}
_ONNX = """import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
logits = session.run(None, {"images": images})[0]  # float32 shaped (N, C, H, W), as model.json describes"""
_PT2 = """import torch

logits = torch.export.load("model.pt2").module()(images)  # Shaped (N, C, H, W), as model.json describes"""
_LNAS = """import lnas

labels = lnas.load(".").predict("new_images")"""


def score(summary: Summary) -> dict[str, str] | None:
    """The run's metric on the last split that has it, of the model that is deployed."""
    split = "test" if summary.deployed("test") else "valid"
    if summary.measured != "retraining" or not (found := summary.deployed(split)):
        return None
    interval = interval_text(summary.metric, found)
    return {
        "name": f"{'Test' if split == 'test' else 'Validation'} {metric_title(summary.metric)}"
        + (" in 8 bits" if summary.int8 else ""),
        "value": value_text(summary.metric, found["value"], 1),
        "evidence": f"on {found['examples']:,} examples" + (f", 95 % interval {interval}" if interval else ""),
    }


def baselines(summary: Summary) -> Iterator[tuple[str, str]]:
    """What the score is to be read against."""
    metric, split = summary.metric, "test" if summary.headline("test") is not None else "valid"
    if summary.int8 and (in_floats := summary.headline(split)) is not None:
        yield "The same model in floats", value_text(metric, in_floats, 1)
    if summary.stock and summary.searched:
        rival = summary.searched if summary.stock.kept else summary.stock
        name = "The searched network, which validated worse" if summary.stock.kept else "A ResNet of the same budget"
        if (value := getattr(rival, split)) is not None:
            yield name, value_text(metric, value, 1)
    trivial = {
        "accuracy": ("Always the most common class", summary.majority),
        "balanced_accuracy": ("Guessing", 1 / len(summary.classes or [""])),
        "auc": ("Guessing", 0.5),
        "r2": ("Always the mean", 0.0),
    }
    name, value = trivial.get(metric, ("", None))
    if value is not None:
        yield name, value_text(metric, value, 1)


def costs(summary: Summary) -> Rows:
    """Each with its limit, if it has one."""
    rows, budget = [], summary.budget or {}
    for cost, (title, field, text) in _COSTS.items():
        if (value := getattr(summary, field)) is not None:
            limit = budget.get(cost)
            rows.append({"name": title, "value": text(value), "limit": limit and text(limit)})
            rows[-1]["share"] = limit and value / limit
    return rows


def recalls(summary: Summary) -> Rows:
    """The lowest first."""
    metrics = (summary.int8 or summary).metrics
    scores = metrics.get("test") or metrics.get("valid", {})
    rows: Rows = [
        {"name": name.removeprefix("recall/"), "text": value_text(name, own["value"], 1), **own}
        | {"interval": interval_text(name, own)}
        for name, own in scores.items()
        if name.startswith("recall/")
    ]
    return sorted(rows, key=lambda row: row["value"])[:MOST_RECALLS]


def loading(folder: Path) -> list[str]:
    """Lines to run in the run's folder. Its path is left out, since a report is passed around."""
    ways = {"model.json": _LNAS, "model.onnx": _ONNX, "model.pt2": _PT2}
    return [code for name, code in ways.items() if (folder / name).exists()][:2]
