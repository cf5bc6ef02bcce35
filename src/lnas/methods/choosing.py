"""From what a search found to the architectures that fit the budget, best first."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, RunError
from lnas.methods.context import Record, Run
from lnas.methods.screening import screen
from lnas.spaces.budget import Sizer

DRAWS = 2000
_NEIGHBOURS = 21


class Ranking(NamedTuple):
    architectures: list[Architecture]
    scores: list[float]
    screened: Sequence[Record] = ()


def ranking(run: Run, sizer: Sizer, found: Record) -> Ranking:
    if "alpha" in found:
        return _around_alpha(run, sizer, np.array(found["alpha"]))
    if "candidates" in found:
        return _among_candidates(sizer, found["candidates"])
    return Ranking([Architecture.parse(found["architecture"])], [0.0])


def _around_alpha(run: Run, sizer: Sizer, alpha: np.ndarray) -> Ranking:
    """The argmax or the screen's winner, and for a shortlist the argmaxes under growing noise, by their total α."""
    space, best, screened = run.space, sizer.derive(alpha.tolist()), []
    top = space.weight(best, alpha)
    if run.settings.screen.size > 1:
        record = run.stage("screen", partial(screen, run, sizer, best, alpha.tolist()), depends=alpha, costly=True)
        best, screened = Architecture.parse(record["architecture"]), record["candidates"]
    pool = {space.canonical(best): best}
    if run.settings.shortlist.size > 1:
        rng = np.random.default_rng([_NEIGHBOURS, run.settings.seed])
        for noise in np.linspace(0, alpha.std() or 1, DRAWS):
            for other in (space.derive(alpha + noise * rng.gumbel(size=len(alpha))), space.mutate(best, rng)):
                if sizer.admits(other):
                    pool.setdefault(space.canonical(other), other)
    scores = {architecture: space.weight(architecture, alpha) for architecture in pool.values()} | {best: top}
    ranked = sorted(scores, key=lambda architecture: (architecture != best, -scores[architecture]))
    return Ranking(ranked, [scores[architecture] for architecture in ranked], screened)


def _among_candidates(sizer: Sizer, rows: list[Record]) -> Ranking:
    scores = {Architecture.parse(row["architecture"]): row["score"] for row in rows if row["score"] is not None}
    if rows and not scores:
        raise RunError(f"All {len(rows)} candidates diverged. Lower search.learning_rate.")
    # As in PNAS, the earlier levels' smaller cells only serve the surrogate, unless the budget admits nothing else.
    ranked = sorted(filter(sizer.admits, scores), key=lambda cell: (-len(cell.edges), -scores[cell]))
    if not ranked:
        raise InputError(f"None of the {len(scores)} candidates of this search fits the budget. Search again with it.")
    ranked = [cell for cell in ranked if len(cell.edges) == len(ranked[0].edges)]
    return Ranking(ranked, [scores[cell] for cell in ranked])
