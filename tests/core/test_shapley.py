from itertools import permutations

import numpy as np
import pytest

import lnas
from lnas.core.shapley import removal_orders, walk


def random_game(players, seed):
    worths = np.random.default_rng(seed).random(2**players)
    return lambda present: worths[present @ (1 << np.arange(players))]


def by_definition(game, players):
    values, orders = np.zeros(players), list(permutations(range(players)))
    for order in orders:
        present = np.zeros(players, bool)
        for player in order:
            before = game(present)
            present[player] = True
            values[player] += game(present) - before
    return values / len(orders)


@pytest.mark.parametrize("seed", range(4))
def test_exact_values_are_the_mean_over_all_orders(seed):
    game = random_game(5, seed)
    assert lnas.exact_shapley_values(game, 5).values == pytest.approx(by_definition(game, 5))


@pytest.mark.parametrize("sampling", ["independent", "latin"])
def test_estimates_lie_within_their_standard_errors(sampling):
    game = random_game(6, 0)
    estimates = [lnas.shapley_values(game, 6, 50, seed=seed, sampling=sampling) for seed in range(40)]
    scores = np.array([(e.values - by_definition(game, 6)) / e.stderr for e in estimates])
    assert np.abs(scores.mean(0)).max() < 0.6
    assert 0.6 < scores.std() < 1.2


def test_the_axioms():
    a, b = random_game(5, 1), random_game(5, 2)

    def values(game):
        return lnas.shapley_values(game, 5, 7).values

    assert values(a).sum() == pytest.approx(a(np.ones(5, bool)) - a(np.zeros(5, bool)))
    assert values(lambda s: 2 * a(s) + b(s)) == pytest.approx(2 * values(a) + values(b))
    assert values(lambda s: a(s & [True, True, False, True, True]))[2] == 0
    gloves = lnas.exact_shapley_values(lambda s: float(s[0] and (s[1] or s[2])), 3)
    assert gloves.values == pytest.approx([4 / 6, 1 / 6, 1 / 6])


def test_the_removal_that_crosses_the_threshold_keeps_its_credit():
    worths = np.array([0.1, 0.3, 0.2, 0.4])
    marginals, removals = walk(lambda _, present: present @ worths, np.array([[0, 1, 2, 3], [3, 1, 0, 2]]), 0.5)
    assert marginals == pytest.approx(np.array([[0.1, 0.3, 0.2, 0], [0, 0.3, 0, 0.4]]))
    assert removals.tolist() == [3, 2]


def test_a_latin_square_puts_each_player_once_in_each_place():
    orders = removal_orders(7, 7, "latin", np.random.default_rng(0))
    assert (np.sort(orders, 0) == np.arange(7)[:, None]).all()
    assert (np.sort(orders, 1) == np.arange(7)).all()


def test_refusals():
    with pytest.raises(lnas.InputError, match="limit is 16"):
        lnas.exact_shapley_values(np.sum, 17)
    with pytest.raises(lnas.InputError, match="permutations"):
        lnas.shapley_values(np.sum, 3, permutations=0)
    with pytest.raises(lnas.InputError, match="finite"):
        lnas.shapley_values(lambda present: np.nan, 3)
