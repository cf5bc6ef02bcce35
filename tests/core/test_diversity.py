import math

import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.diversity import diverse_m_best, select_diverse
from lnas.core.errors import InputError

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
