"""From what a search found to the architectures that fit the budget, best first."""

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, RunError
from lnas.methods.context import Record, Run
from lnas.spaces.budget import Sizer

DRAWS = 2000
_NEIGHBOURS = 21


def ranking(run: Run, sizer: Sizer, found: Record) -> tuple[list[Architecture], list[float]]:
    if "alpha" in found:
        return _around_alpha(run, sizer, np.array(found["alpha"]))
    if "candidates" in found:
        return _among_candidates(sizer, found["candidates"])
    return [Architecture.parse(found["architecture"])], [0.0]


def _around_alpha(run: Run, sizer: Sizer, alpha: np.ndarray) -> tuple[list[Architecture], list[float]]:
    """The argmax, and for a shortlist the argmaxes under growing noise. An architecture scores the sum of its α."""
    space, best = run.space, sizer.derive(alpha.tolist())
    weight = dict(zip(space.candidates.edges, alpha.tolist(), strict=True))
    pool = {space.canonical(best): best}
    if run.settings.shortlist.size > 1:
        rng = np.random.default_rng([_NEIGHBOURS, run.settings.seed])
        for noise in np.linspace(0, alpha.std() or 1, DRAWS):
            for other in (space.derive(alpha + noise * rng.gumbel(size=len(alpha))), space.mutate(best, rng)):
                if sizer.admits(other):
                    pool.setdefault(space.canonical(other), other)
    scores = {architecture: sum(weight[edge] for edge in architecture.edges) for architecture in pool.values()}
    ranked = sorted(scores, key=lambda architecture: (architecture != best, -scores[architecture]))
    return ranked, [scores[architecture] for architecture in ranked]


def _among_candidates(sizer: Sizer, rows: list[Record]) -> tuple[list[Architecture], list[float]]:
    scores = {Architecture.parse(row["architecture"]): row["score"] for row in rows if row["score"] is not None}
    if rows and not scores:
        raise RunError(f"All {len(rows)} candidates diverged. Lower search.learning_rate.")
    # As in PNAS, the earlier levels' smaller cells only serve the surrogate, unless the budget admits nothing else.
    ranked = sorted(filter(sizer.admits, scores), key=lambda cell: (-len(cell.edges), -scores[cell]))
    if not ranked:
        raise InputError(f"None of the {len(scores)} candidates of this search fits the budget. Search again with it.")
    ranked = [cell for cell in ranked if len(cell.edges) == len(ranked[0].edges)]
    return ranked, [scores[cell] for cell in ranked]
