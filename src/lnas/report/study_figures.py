"""The figures of studies and sweeps, after Figures 2 to 5 and 7 of the Diversity paper."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from lnas.core.statistics import interval
from lnas.core.summary import Point, Summary
from lnas.report.figures import Rows, panels
from lnas.report.text import metric_title

MARKERS = "osD^vPX*"
LEAST_RANGE = 0.05
"""Of a sweep's axis, as a share of its values, so that differences of a tenth of a point do not fill it."""


def of_study(summary: Summary) -> Iterator[tuple[str, str, Figure]]:
    """The name, caption and figure for whichever of a study's findings the result has."""
    if summary.comparison:
        label = f"Test {metric_title(summary.metric)}"
        caption = f"{label} of each seed, with the mean and its 95 % interval"
        yield "comparison", caption, _comparison(summary.comparison, label)
    if summary.ranks:
        yield "ranks", "Early against final ranks, and the chance of picking the best (Figure 2)", _ranks(summary.ranks)
    if summary.map:
        yield "map", "The first seed's last level, placed by t-SNE on graph distances (Figure 3)", _map(**summary.map)
    if summary.scores_by_level:
        pooled = {name: [np.concatenate(seeds) for seeds in levels] for name, levels in summary.scores_by_level.items()}
        yield "boxes", "Validation scores of all seeds by number of blocks (Figure 4)", _boxes(pooled)
        yield "frequencies", "How the scores of the last levels are spread (Figure 5)", _frequencies(pooled)


def _comparison(tests: dict[str, list[float]], label: str) -> Figure:
    figure, (axes,) = panels(1)
    for at, values in enumerate(tests.values()):
        axes.plot([at - 0.12] * len(values), values, "o", color="0.6", markersize=4)
        axes.errorbar(at, *interval(values), fmt="s", capsize=4)
    axes.set_xticks(range(len(tests)), list(tests))
    axes.set(ylabel=label, xlim=(-0.5, len(tests) - 0.5))
    return figure


def _ranks(ranks: dict[str, Any]) -> Figure:
    figure, (scatter, correlation, by_picks, by_stage) = panels(4, 2)
    stages, shown = ranks["stages"], ranks["stages"][ranks["shown"]]
    scatter.scatter(*((-np.array(ranks[name])).argsort().argsort() + 1 for name in ("early", "final")), 8)
    scatter.set(xlabel=f"Rank at stage {shown}", ylabel="Final rank")
    correlation.plot(stages, np.array(ranks["correlations"], float), "o-")
    correlation.set(xlabel="Stage", ylabel="Rank correlation with the final score")
    # The rules often agree, so each needs a mark that the others do not hide.
    for style, (rule, chances) in zip(("o-", "x--", "+:"), ranks["hits"][ranks["shown"]].items(), strict=False):
        by_picks.plot(np.arange(len(chances)) + 1, chances, style, label=rule)
        by_stage.plot(stages, [hits[rule][-1] for hits in ranks["hits"]], style)
    by_picks.set(xlabel=f"Picks at stage {shown}", ylabel="Chance of the best")
    by_stage.set(xlabel="Stage", ylabel="Chance of the best")
    by_picks.legend()
    return figure


def _map(methods: list[str], points: list[list[float]]) -> Figure:
    figure, (axes,) = panels(1)
    for name, marker in zip(dict.fromkeys(methods), "ox", strict=False):
        axes.scatter(*np.array(points)[np.array(methods) == name].T, marker=marker, label=name, alpha=0.7)
    axes.set(xticks=[], yticks=[])
    axes.legend()
    return figure


def _boxes(pooled: dict[str, list[np.ndarray]]) -> Figure:
    figure, (axes,) = panels(1)
    for index, (name, levels) in enumerate(pooled.items()):
        places = np.arange(len(levels)) + 0.82 + 0.36 * index
        style = {"boxprops": {"facecolor": f"C{index}"}, "medianprops": {"color": "black"}, "patch_artist": True}
        axes.boxplot(levels, positions=places, widths=0.3, manage_ticks=False, **style)["boxes"][0].set_label(name)
    axes.set(xlabel="Blocks", ylabel="Validation score", xticks=np.arange(len(places)) + 1)
    axes.legend()
    return figure


def _frequencies(pooled: dict[str, list[np.ndarray]]) -> Figure:
    last = list(enumerate(zip(*pooled.values(), strict=True), start=1))[-2:]
    figure, grid = panels(len(last))
    for axes, (level, scores) in zip(grid, last, strict=True):
        axes.hist(scores, 10, label=list(pooled))
        axes.set(title=f"{level} blocks", xlabel="Validation score", ylabel="Cells")
    grid[0].legend()
    return figure


def front(points: list[Point], metric: str) -> Figure:
    """The score against each cost. The validation scores choose, and the test's are beside them."""
    scales = {"latency_ms": ("Latency, ms", 1), "bytes": ("model.onnx, kB", 1e3), "params": ("Parameters, k", 1e3)}
    scales = {field: scale for field, scale in scales.items() if all(getattr(point, field) for point in points)}
    figure, grid = panels(len(scales))
    for axes, (field, (label, unit)) in zip(grid, scales.items(), strict=True):
        ordered = sorted(points, key=lambda point: getattr(point, field))
        costs = np.array([getattr(point, field) for point in ordered]) / unit
        for split, name, style, aside in (("valid", "validation", "s:", 0.98), ("test", "test", "o-", 1.0)):
            if all(scores := [getattr(point, split) for point in ordered]):
                values = np.array([score["value"] for score in scores])
                ends = np.array([score["interval"] or [score["value"]] * 2 for score in scores])
                axes.errorbar(costs * aside, values, np.abs(ends.T - values), fmt=style, capsize=3, ms=4, label=name)
        chosen = next(cost for cost, point in zip(costs, ordered, strict=True) if point.is_recommended)
        axes.axvline(chosen, color="C2", alpha=0.18, linewidth=16, zorder=0, label="recommended")
        axes.set(xscale="log", xlabel=label, ylabel=metric[0].upper() + metric[1:])
        axes.margins(x=0.15)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 3, 5, 7)), minor_formatter=NullFormatter())
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    figure.legend(
        *grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False, handletextpad=1.5
    )
    return figure


def sweep(rows: Rows, swept: list[str], measures: list[str]) -> Figure:
    """One panel for each measure along the first swept setting, with a line for each value of the others.

    A point is the mean over seeds, with its 95 % interval. δ goes along the axis if it was swept, as in Figure 7.
    """
    settings = sorted([name for name in swept if name != "seed"] or swept, key=lambda name: name != "diversity.delta")
    ticks = list(dict.fromkeys(str(row[settings[0]] if settings else row["job"]) for row in rows))
    figure, grid = panels(len(measures), 2)
    for axes, measure in zip(grid, measures, strict=True):
        lines: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            if row.get(measure) is not None:
                label = ", ".join(f"{name.rpartition('.')[2]}={row[name]}" for name in settings[1:])
                lines[label][ticks.index(str(row[settings[0]] if settings else row["job"]))].append(row[measure])
        for number, (label, points) in enumerate(lines.items()):
            # Lines that coincide stand a little apart, each with its own mark.
            aside = (number - (len(lines) - 1) / 2) * min(0.06, 0.5 / len(lines))
            places = sorted(points)
            means, halves = np.array([interval(points[place]) for place in places], float).T
            style = MARKERS[number % len(MARKERS)] + "-"
            axes.errorbar(np.add(places, aside), means, halves, fmt=style, capsize=3, markersize=4, label=label)
        low, high = axes.get_ylim()
        spare = max(0, LEAST_RANGE * abs(high) - (high - low)) / 2
        axes.set(xlabel=settings[0] if settings else "job", ylabel=measure, ylim=(low - spare, high + spare))
        axes.set_xticks(range(len(ticks)), ticks)
        axes.ticklabel_format(axis="y", useOffset=False)
    if len(settings) > 1:
        grid[0].legend(fontsize=8)
    return figure
