"""Checking a supernet's choice by short training, at the depth that will be deployed.

A supernet shows what an operation adds to trained weights, and not what it does for training. Among all its skips and
pools no single one is missed, although a deep network of convolutions hardly trains without a residual path.
"""

from collections.abc import Sequence
from dataclasses import replace

from lnas.core.architecture import Architecture
from lnas.methods.context import Record, Run
from lnas.spaces.budget import Sizer
from lnas.training.progress import bar


def screen(run: Run, sizer: Sizer, chosen: Architecture, alpha: Sequence[float]) -> Record:
    """`chosen` and its nearest rivals as `candidates`, and the `architecture` that validated best.

    It takes one step and no more. Short training flatters skips, so that a longer walk would collect them.
    """
    space, s = run.space, run.settings.screen
    cells = {space.canonical(chosen): chosen}
    for rival in sorted(space.neighbours(chosen), key=lambda cell: -space.weight(cell, alpha)):
        if len(cells) < s.size and sizer.admits(rival):
            cells.setdefault(space.canonical(rival), rival)
    evaluator = replace(run, space=replace(space, cells=sizer.size_for(chosen).cells)).training(s.epochs)
    with bar("Screen", len(cells), shown=run.shows_progress) as shown:
        outcomes = evaluator(list(cells.values()), lambda _: shown.update())
    rows: list[Record] = [
        {"architecture": str(cell), "score": outcome.score, "seconds": outcome.seconds}
        for cell, outcome in zip(cells.values(), outcomes, strict=True)
    ]
    best = max(rows, key=lambda row: -1 if row["score"] is None else row["score"])  # A tie goes to the higher α.
    return {"architecture": best["architecture"], "candidates": rows}
