"""The figures of one search."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from lnas.core.findings import Trial, Update
from lnas.core.summary import HALVES, Part
from lnas.report.evidence import Rivals

Rows = list[dict[str, Any]]
LABELLED_CLASSES, PER_ROW = 30, 14
DOMINANT = 20


def panels(count: int, columns: int = 3) -> tuple[Figure, Any]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((3.9 * columns, 3 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _strips(choices: list[Rivals], label: str) -> tuple[Figure, list[tuple[Any, list[Rivals]]]]:
    """Edges side by side in a few wide axes, which draw far faster than one axes for each."""
    rows = -(-len(choices) // PER_ROW)
    width = -(-len(choices) // rows)
    figure = Figure((10, 2.3 * rows + 0.5), layout="constrained")
    strips = []
    for row, axes in enumerate(figure.subplots(rows, squeeze=False, sharey=True)[:, 0]):
        some = choices[row * width : (row + 1) * width]
        axes.set_xticks(range(len(some)), [choice.title.replace(" ", "\n") for choice in some])
        axes.set(xlim=(-0.5, width - 0.5), ylabel=label)
        axes.vlines(np.arange(width - 1) + 0.5, 0, 1, "0.88", linewidth=0.8, transform=axes.get_xaxis_transform())
        strips.append((axes, some))
    return figure, strips


def shapley_values(choices: list[Rivals], palette: dict[str, str]) -> Figure:
    figure, strips = _strips(choices, "Shapley value φ")
    sizes = np.abs(np.concatenate([choice.values for choice in choices]))
    # One edge that the network cannot do without would otherwise flatten all the others.
    if sizes.max() > DOMINANT * (usual := np.median(sizes[sizes > 0]) if sizes.any() else np.inf):
        strips[0][0].set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(usual)))
    for axes, some in strips:
        width = 0.86 / max(len(choice.edges) for choice in some)
        places = np.concatenate([at - 0.43 + width * (np.arange(len(c.edges)) + 0.5) for at, c in enumerate(some)])
        errors = np.nan_to_num(np.concatenate([choice.stderr for choice in some]), posinf=0)
        colours = [palette[edge.operation] for choice in some for edge in choice.edges]
        values = np.concatenate([choice.values for choice in some])
        axes.bar(places, values, width, yerr=errors, color=colours, error_kw={"linewidth": 0.7})
        axes.axhline(0, color="0.3", linewidth=0.6)
    _legend(figure, [Patch(color=colour, label=name) for name, colour in palette.items()])
    return figure


def alpha_history(choices: list[Rivals], updates: list[Update], palette: dict[str, str]) -> Figure:
    history = np.array([np.zeros(len(updates[0].alpha)), *(update.alpha for update in updates)])
    figure, strips = _strips(choices, f"α over {len(updates)} updates")
    for axes, some in strips:
        for at, choice in enumerate(some):
            for edge, index in zip(choice.edges, choice.indices, strict=True):
                axes.plot(at + np.linspace(-0.42, 0.42, len(history)), history[:, index], palette[edge.operation], lw=1)
    _legend(figure, [Line2D([], [], color=colour, label=name) for name, colour in palette.items()])
    return figure


def parts(rows: list[Part]) -> Figure:
    figure = Figure((10, 0.22 * len(rows) + 1.2), layout="constrained")
    has_values, places = any(part.worth for part in rows), np.arange(len(rows))
    *worths, kept = figure.subplots(1, 1 + has_values, sharey=True, squeeze=False)[0]
    for axes in worths:
        start = np.zeros(len(rows))
        for half in HALVES:
            values, errors = np.nan_to_num(np.array([part.worth.get(half, (0, 0)) for part in rows], float)).T
            axes.barh(places, values, left=start, xerr=errors, label=half, error_kw={"linewidth": 0.7})
            start += values
        axes.set(xlabel="Shapley value φ")
        figure.legend(loc="outside upper left", ncols=2, frameon=False)
    kept.barh(places, 100, color="0.92")
    kept.barh(places, [100 * part.kept / part.units for part in rows], color="C2")
    for place, part in enumerate(rows):
        kept.text(101, place, f"{part.kept} of {part.units}", va="center", size=8)
    kept.set(xlabel="Kept, %", xlim=(0, 120), xticks=range(0, 101, 25), ylim=(len(rows) - 0.4, -0.6))
    kept.set_yticks(places, [part.name for part in rows])
    return figure


def _legend(figure: Figure, handles: list[Any]) -> None:
    figure.legend(
        handles=handles,
        loc="outside upper center",
        ncols=min(len(handles), 8),
        fontsize=8,
        frameon=False,
        columnspacing=1,
    )


def learning_curves(stages: dict[str, Rows], metric: str) -> Figure:
    figure, (losses, scores) = panels(2)
    for index, (stage, rows) in enumerate(stages.items()):
        for axes, column, style in ((losses, "train_loss", "-"), (losses, "valid_loss", ":"), (scores, "valid", "-")):
            if points := [(float(row["epoch"]), float(row[column])) for row in rows if row.get(column)]:
                label = f"{stage}, validation" if style == ":" else stage
                axes.plot(*zip(*points, strict=True), style, color=f"C{index}", label=label, marker=".", markersize=3)
    losses.set(xlabel="Epoch", ylabel="Loss")
    # An early validation loss can be large enough to flatten every other curve.
    losses.set_ylim(0, 1.2 * max(float(row["train_loss"] or 0) for rows in stages.values() for row in rows) or 1)
    scores.set_visible(bool(scores.lines))
    scores.set(xlabel="Epoch", ylabel=f"Validation {metric}")
    losses.legend(fontsize=8)
    return figure


def confusion(counts: list[list[int]], classes: list[str]) -> Figure:
    matrix, labelled = np.array(counts), len(classes) <= LABELLED_CLASSES
    side = min(3 + 0.22 * len(classes), 9)
    figure = Figure((side, side), layout="constrained")
    axes, shares = figure.subplots(), matrix / matrix.sum(1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted", ylabel="True")
    if labelled:
        names = [name if len(name) <= 24 else name[:23] + "…" for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", size=8, color=colour)
    return figure


def candidates(trials: list[Trial]) -> Figure:
    """In order of evaluation, and for a progressive search by level and against the surrogate's predictions."""
    trials = [trial for trial in trials if trial.score is not None]
    scores, levels = np.array([trial.score for trial in trials]), sorted({t.level for t in trials if t.level})
    figure, grid = panels(1 + bool(levels) + (len(levels) > 1))
    order = np.arange(len(trials)) + 1
    grid[0].scatter(order, scores, 10, [f"C{(trial.level or 1) - 1}" for trial in trials])
    grid[0].step(order, np.maximum.accumulate(scores), "0.2", where="post", linewidth=1)
    grid[0].set(xlabel="Candidate", ylabel="Score")
    grid[0].xaxis.set_major_locator(MaxNLocator(integer=True))
    if levels:
        grid[1].boxplot([[t.score for t in trials if t.level == level] for level in levels], positions=levels)
        grid[1].set(xlabel="Level", ylabel="Validation score")
    if len(levels) > 1:
        for level in levels[1:]:
            points = [(trial.predicted, trial.score) for trial in trials if trial.level == level]
            grid[2].scatter(*zip(*points, strict=True), 10, f"C{level - 1}", label=f"level {level}")
        grid[2].set(xlabel="Surrogate's prediction", ylabel="Validation score")
        grid[2].legend(fontsize=8)
    return figure
