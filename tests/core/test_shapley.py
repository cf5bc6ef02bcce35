from itertools import permutations

import numpy as np
import pytest

import lnas
from lnas.core.shapley import pooled, removal_orders, walk, walk_in_two_steps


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


def test_a_threshold_is_refused_for_a_negative_worth():
    def game(present):
        return present.sum() - 10.0

    with pytest.raises(lnas.InputError, match="negative"):
        lnas.shapley_values(game, 3, 4, threshold=0.5)
    assert lnas.shapley_values(game, 3, 4, threshold=None).values == pytest.approx([1, 1, 1])


def test_a_threshold_does_not_cut_a_game_whose_whole_is_worth_nothing():
    found = lnas.shapley_values(lambda present: present @ [2.0, -3.0, 1.0], 3, 6, threshold=0.5)
    assert found.values == pytest.approx([2, -3, 1])


GRID = [[edge for edge in range(8) for _ in range(6)], [operation for _ in range(8) for operation in range(6)]]


def test_pooling_is_the_two_way_table_of_means():
    marginals = np.random.default_rng(0).normal(size=(5, 8, 6))
    means = marginals.mean(1, keepdims=True) + marginals.mean(2, keepdims=True) - marginals.mean((1, 2), keepdims=True)
    assert pooled(marginals.reshape(5, 48), GRID) == pytest.approx(means.reshape(5, 48))


def test_an_order_ends_at_its_reach():
    orders, worths = np.array([[3, 1, 0, 2, 4]]), np.array([1.0, 2, 3, 4, 5])
    marginals, removals = walk(lambda _, coalitions: coalitions @ worths, orders, None, reach=0.4)
    assert marginals.tolist() == [[0, 2, 0, 4, 0]]
    assert removals.tolist() == [2]


@pytest.mark.parametrize("seed", range(3))
def test_in_two_steps_a_union_gets_its_own_shapley_value_and_its_members_keep_their_differences(seed):
    game, unions, orders = random_game(5, seed), np.array([0, 1, 0, 2, 0]), np.array(list(permutations(range(5))))
    values = walk_in_two_steps(lambda _, coalitions: map(game, coalitions), orders, unions, None)[0].mean(0)
    assert np.bincount(unions, values) == pytest.approx(by_definition(lambda present: game(present[unions]), 3))
    assert np.diff(values[unions == 0]) == pytest.approx(np.diff(by_definition(game, 5)[unions == 0]))


def test_no_coalition_is_evaluated_twice():
    game, asked = random_game(4, 0), []
    found = lnas.shapley_values(lambda present: asked.append(tuple(present)) or game(present), 4, permutations=400)
    assert len(asked) == len(set(asked)) == 2**4
    assert (abs(found.values - by_definition(game, 4)) < 4 * found.stderr).all()
