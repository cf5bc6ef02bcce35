import math

import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.errors import InputError
from lnas.core.gaussian_process import OFFSET, GaussianProcess, features, kernel
from lnas.core.shortlist import shortlist

RNG = np.random.default_rng(0)
CODES = np.unique(RNG.integers(4, size=(400, 6)), axis=0)
CELLS = [Architecture("chain", tuple(Edge("net", i + 1, i, "abcd"[op]) for i, op in enumerate(c))) for c in CODES]
TRUTH = np.array([0, 1, 2, 3.0])[CODES].sum(1) + RNG.normal(0, 0.3, len(CODES))
NOISY = TRUTH + RNG.normal(0, 3, len(CODES))


def test_the_process_matches_the_textbook_posterior():
    points, places, values = features(CELLS[:20]), [3, 7, 11, 2, 19], TRUTH[:5]
    model = GaussianProcess(points, 0.1)
    for block in (places[:2], places[2:3], places[3:]):
        model.observe(block)
    prior = kernel(points, points) + OFFSET
    gain = prior[:, places] @ np.linalg.inv(prior[np.ix_(places, places)] + 0.1 * np.eye(5))
    assert model.mean(values) == pytest.approx(gain @ values)
    assert model.variance == pytest.approx(np.diag(prior - gain @ prior[places]))


def test_evaluates_m_distinct_candidates_and_returns_them_best_first():
    calls = []
    picks = shortlist(CELLS, NOISY, 8, lambda index: calls.append(index) or TRUTH[index])
    assert len(calls) == len(set(calls)) == 8
    assert picks == sorted(calls, key=lambda index: -TRUTH[index])


def test_units_do_not_matter():
    picks = shortlist(CELLS, NOISY, 8, TRUTH.item)
    assert shortlist(CELLS, np.exp(NOISY), 8, lambda index: TRUTH[index] / 1000 - 5) == picks


def test_keeps_what_a_perfect_proxy_knows():
    scores = np.random.default_rng(1).random(len(CELLS))
    assert shortlist(CELLS, scores, 5, scores.item)[0] == scores.argmax()


def test_leaves_a_misleading_proxy():
    flattered = TRUTH + 4 * (CODES == 0).sum(1)
    top_m = TRUTH.max() - TRUTH[np.argsort(-flattered)[:10]].max()
    assert TRUTH.max() - TRUTH[shortlist(CELLS, flattered, 10, TRUTH.item)[0]] < top_m / 2


@pytest.mark.filterwarnings("error")
def test_failures_ties_and_small_pools():
    picks = shortlist(CELLS, NOISY, 10, lambda index: math.nan if index % 2 else TRUTH[index])
    assert [index % 2 for index in picks] == sorted(index % 2 for index in picks)
    for score in (math.nan, 1.0):
        assert len(set(shortlist(CELLS, [score] * len(CELLS), 5, lambda index, score=score: score))) == 5
    mixed = [Architecture.parse("darts_v2"), Architecture.parse("pnasnet5"), CELLS[0]]
    assert shortlist(mixed, [3, math.nan, 1], 9, float) == [2, 1, 0]
    assert shortlist([], [], 1, float) == []


def test_bad_input():
    with pytest.raises(InputError, match="one score each"):
        shortlist(CELLS, [1], 1, float)
    with pytest.raises(InputError, match="parse"):
        shortlist(["pnasnet5"], [1], 1, float)
    with pytest.raises(InputError, match="must return a number"):
        shortlist(CELLS, NOISY, 1, lambda index: None)
