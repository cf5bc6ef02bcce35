"""From what a search found to the architectures that fit the budget, best first."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, RunError
from lnas.core.findings import CandidateFindings, Choice, Findings, SupernetFindings, Trial
from lnas.methods.problem import Problem
from lnas.methods.screening import Screened, screen

DRAWS = 2000
_NEIGHBOURS = 21


class Ranking(NamedTuple):
    architectures: list[Architecture]
    scores: list[float]
    screened: list[Trial] | None = None


def rank(problem: Problem, findings: Findings) -> Ranking:
    if isinstance(findings, SupernetFindings):
        return _around_alpha(problem, np.array(findings.alpha))
    if isinstance(findings, CandidateFindings):
        return _among_candidates(problem, findings)
    assert isinstance(findings, Choice)
    return Ranking([findings.architecture], [0.0])


def _around_alpha(problem: Problem, alpha: np.ndarray) -> Ranking:
    """The argmax or the screen's winner, and for a shortlist the argmaxes under growing noise, by their total α."""
    space, sizer, screened = problem.space, problem.sizer, None
    best = sizer.derive(alpha.tolist())
    top = space.weight(best, alpha)
    if problem.settings.screen.size > 1:
        compute = partial(screen, problem, best, alpha.tolist())
        record = problem.store.stage("screen", Screened, compute, depends=alpha, costly=True)
        best, screened = record.architecture, record.candidates
    if rivals := sizer.rivals(alpha.tolist()):
        ranked = list(dict.fromkeys([best, *rivals]))
        return Ranking(ranked, [-float(place) for place in range(len(ranked))], screened)
    pool = {space.canonical(best): best}
    if problem.settings.shortlist.size > 1:
        rng = np.random.default_rng([_NEIGHBOURS, problem.settings.seed])
        for noise in np.linspace(0, alpha.std() or 1, DRAWS):
            for other in (space.derive(alpha + noise * rng.gumbel(size=len(alpha))), space.mutate(best, rng)):
                if sizer.admits(other):
                    pool.setdefault(space.canonical(other), other)
    scores = {architecture: space.weight(architecture, alpha) for architecture in pool.values()} | {best: top}
    ranked = sorted(scores, key=lambda architecture: (architecture != best, -scores[architecture]))
    return Ranking(ranked, [scores[architecture] for architecture in ranked], screened)


def _among_candidates(problem: Problem, findings: CandidateFindings) -> Ranking:
    scores = findings.scores()
    if findings.candidates and not scores:
        raise RunError(f"All {len(findings.candidates)} candidates diverged. Lower search.learning_rate.")
    # As in PNAS, the earlier levels' smaller cells only serve the surrogate, unless the budget admits nothing else.
    ranked = sorted(filter(problem.sizer.admits, scores), key=lambda cell: (-len(cell.edges), -scores[cell]))
    if not ranked and scores and problem.space.is_sized:
        ranked = [max(scores, key=lambda cell: (len(cell.edges), scores[cell]))]  # It is made to fit before it trains.
    if not ranked:
        raise InputError(f"None of the {len(scores)} candidates of this search fits the budget. Search again with it.")
    ranked = [cell for cell in ranked if len(cell.edges) == len(ranked[0].edges)]
    return Ranking(ranked, [scores[cell] for cell in ranked])
