import math

import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.diversity import AutomaticDelta, diverse_m_best, select_diverse
from lnas.core.errors import InputError
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space

RNG = np.random.default_rng(0)
OPERATIONS = ["sep_conv_3x3", "identity", "max_pool_3x3"]
CELLS = [
    Architecture(
        "pnas",
        tuple(Edge("cell", t, int(RNG.integers(t)), str(RNG.choice(OPERATIONS))) for t in [*range(2, last)] * 2),
    )
    for last in RNG.integers(3, 6, 60)
]
SCORES = RNG.normal(size=len(CELLS))


def equation_11(distances, m, delta, allowed):
    chosen = []
    while len(chosen) < m and (free := [i for i in allowed if all(distances[i, j] > delta for j in chosen)]):
        chosen.append(max(free, key=SCORES.__getitem__))
    rest = sorted(set(allowed) - set(chosen), key=lambda i: -SCORES[i])[: m - len(chosen)]
    return sorted(chosen + rest, key=lambda i: -SCORES[i]), len(rest)


@pytest.mark.parametrize("landmarks", ["all", "hubs"])
def test_matches_equation_11_and_asks_only_about_those_it_would_take(landmarks):
    distances = distance_matrix(CELLS, Diversity(landmarks=landmarks))
    for delta in (0.4, 0.8, 1.2, 3):
        asked = []

        def accept(index, asked=asked):
            asked.append(index)
            return index % 3 > 0

        selection = diverse_m_best(CELLS, SCORES, 6, Diversity(delta=delta, landmarks=landmarks), RNG, accept)
        assert selection == equation_11(distances, 6, delta, [i for i in range(len(CELLS)) if i % 3])
        assert len(asked) == len(set(asked))
        assert {i for i in asked if i % 3} == set(selection.indices)


def test_delta_zero_is_top_m_even_at_distance_zero(caplog):
    assert select_diverse([CELLS[0], CELLS[0], CELLS[1]], [2, 3, 1], 2, delta=0) == [1, 0]
    assert select_diverse([CELLS[0], CELLS[0], CELLS[1]], [2, 3, 1], 2, delta=0.01) == [1, 2]
    assert not caplog.records


def test_fills_up_and_says_so(caplog):
    assert select_diverse(CELLS, SCORES, 4, delta=3) == np.argsort(-SCORES)[:4].tolist()
    assert "only 1 of 4" in caplog.text


def test_nan_comes_last_and_a_small_pool_is_returned_whole():
    cells, scores = [CELLS[1], CELLS[0], CELLS[0]], [math.nan, -math.inf, 0]
    assert select_diverse(cells, scores, 2) == [2, 1]
    assert select_diverse(cells, scores, 9) == [2, 1, 0]
    assert select_diverse([], [], 1) == []


def test_a_constraint_holds_with_probability_p():
    cells = [CELLS[0], CELLS[0], Architecture.parse("pnasnet5")]

    def draws():
        return [select_diverse(cells, [3, 2, 1], 2, probability=0.75, seed=seed) == [0, 2] for seed in range(120)]

    first = draws()
    assert np.mean(first) == pytest.approx(0.75, abs=0.12)
    assert draws() == first


@pytest.mark.parametrize(
    "change",
    [{"m": 0}, {"m": 1.5}, {"scores": [1]}, {"scores": ["a", "b"]}, {"delta": -1}, {"probability": 2}, {"seed": -1}],
)
def test_bad_input(change):
    with pytest.raises(InputError, match=next(iter(change))[:5]):
        select_diverse(**{"architectures": CELLS[:2], "scores": [1, 2], "m": 1} | change)


def family(space, seed, size=160):
    """Descendants of one architecture, as a search's candidates are."""
    rng = np.random.default_rng(seed)
    cells = [space.sample(rng)]
    while len(set(cells)) < size:
        cells.append(space.mutate(cells[rng.integers(len(cells))], rng))
    return list(dict.fromkeys(cells))


def in_rounds(cells, proxy, results, m, **settings):
    rounds, known = AutomaticDelta(cells, proxy, m, Diversity(**settings), np.random.default_rng(0)), {}
    while indices := rounds.select(known):
        assert not set(indices) & set(known)
        known |= {index: results[index] for index in indices}
    return list(known)


@pytest.mark.parametrize("space", [NB201Space(), MobileSpace()], ids=lambda space: space.name)
def test_an_automatic_delta_acts_in_spaces_of_any_scale(space):
    cells = family(space, 0)
    distances = distance_matrix(cells, Diversity())
    scores = -distances[0]
    top = np.argsort(-scores, kind="stable")[:8].tolist()
    half = np.median([distances[a, b] for a in top for b in top if a < b]) / 2
    picks = select_diverse(cells, scores, 8, "auto")
    assert picks != top
    assert min(distances[a, b] for a in picks for b in picks if a < b) > half


def test_a_perfect_proxy_or_waived_constraints_give_top_m():
    top = np.argsort(-SCORES)[:20].tolist()
    assert in_rounds(CELLS, SCORES, np.exp(SCORES), 20) == top
    assert in_rounds(CELLS, SCORES, -SCORES, 20, probability=0) == top != in_rounds(CELLS, SCORES, -SCORES, 20)


def test_rounds_beat_top_m_under_a_misleading_proxy_and_keep_up_under_a_good_one():
    gains = {0.2: [], 2.0: []}
    for seed in range(25):
        cells, rng = family(NB201Space(), seed), np.random.default_rng(seed)
        worths = {edge: rng.normal(size=2) for edge in NB201Space().candidates.edges}
        truth, bias = np.array([sum(worths[edge] for edge in cell.edges) for cell in cells]).T
        for strength, found in gains.items():
            proxy = truth + strength * bias
            found.append(truth[in_rounds(cells, proxy, truth, 16)].max() - truth[np.argsort(-proxy)[:16]].max())
    assert np.mean(gains[0.2]) >= 0
    assert np.mean(gains[2.0]) > 2 * np.std(gains[2.0]) / 5


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("result", [None, 0.5])
def test_rounds_fill_their_quota_whatever_the_results(result):
    assert len(in_rounds(CELLS, SCORES, [result] * 60, 13)) == 13
    assert sorted(in_rounds(CELLS[:6], [1] * 6, [result, 1, 0, 3, 2, result], 9)) == list(range(6))
