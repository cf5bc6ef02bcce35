"""Shapley values of a cooperative game: truncated Monte-Carlo (Algorithm 1 of Shapley-NAS), and exact."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import ceil, comb, isfinite
from typing import Literal, NamedTuple, SupportsFloat

import numpy as np

from lnas.core.errors import InputError
from lnas.core.settings import Count, Natural, Probability, checked, refusing

Game = Callable[[np.ndarray], SupportsFloat]
"""V: the worth of a coalition, given a boolean array that says which players are present."""
Sampling = Literal["independent", "latin"]

MAX_EXACT_PLAYERS = 16


class ShapleyValues(NamedTuple):
    values: np.ndarray
    """φ, by player."""
    stderr: np.ndarray
    """Infinite after a single permutation. It treats permutations as independent, so it is cautious for `latin`."""

    @classmethod
    def of(cls, marginals: np.ndarray) -> "ShapleyValues":
        """From one row of marginal contributions for each permutation."""
        count, players = marginals.shape
        stderr = marginals.std(0, ddof=1) / np.sqrt(count) if count > 1 else np.full(players, np.inf)
        return cls(marginals.mean(0), stderr)


def shapley_values(
    game: Game,
    n_players: int,
    permutations: int = 100,
    threshold: float | None = None,
    seed: int = 0,
    sampling: Sampling = "independent",
) -> ShapleyValues:
    """Remove the players in `permutations` random orders, and credit each with the drop that it causes.

    An order ends once V is at most `threshold` (η) times V of all players, which must not be negative. None turns
    that off. `game` is called once for each coalition, however many orders pass through it.
    """
    with refusing():
        orders = _checked_orders(
            n_players=n_players, permutations=permutations, threshold=threshold, seed=seed, sampling=sampling
        )
    known: dict[bytes, float] = {}

    def worth(present: np.ndarray) -> float:
        if (key := np.packbits(present).tobytes()) not in known:
            known[key] = _finite(game(present))
        return known[key]

    return ShapleyValues.of(walk(lambda _, coalitions: map(worth, coalitions), orders, threshold)[0])


@checked
def _checked_orders(
    n_players: Count, permutations: Count, threshold: Probability | None, seed: Natural, sampling: Sampling
) -> np.ndarray:
    return removal_orders(n_players, permutations, sampling, np.random.default_rng(seed))


def removal_orders(players: int, count: int, sampling: Sampling, rng: np.random.Generator) -> np.ndarray:
    """`count` permutations, each of them uniformly random.

    `latin` draws them together. The players are dealt into as many groups as there are permutations, and a Latin
    square puts each group once in each place, so that every player is removed early as often as any other.
    """
    if sampling == "independent":
        return np.array([rng.permutation(players) for _ in range(count)])
    orders = []
    for rows in np.array_split(np.arange(count), -(-count // players)):
        side = len(rows)
        groups, columns = np.array_split(rng.permutation(players), side), rng.permutation(side)
        for row in rng.permutation(side):
            orders.append(np.concatenate([rng.permutation(groups[group]) for group in (row + columns) % side]))
    return np.array(orders)


Games = Callable[[np.ndarray, np.ndarray], Iterable[SupportsFloat]]
"""V for several permutations at once, given their numbers and one coalition for each."""


def walk(games: Games, orders: np.ndarray, threshold: float | None, reach: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Algorithm 1's marginal contributions and its number of removals, for each order.

    The orders advance in step, so that a device can score them in one pass. The removal that crosses the threshold
    keeps its credit. An order also ends once it has removed the share `reach` of the players.
    """
    places, alive = np.argsort(orders, 1), np.arange(len(orders))
    marginals, removals = np.zeros(orders.shape), np.zeros(len(orders), int)

    def worths(gone: int) -> np.ndarray:
        return np.array([_finite(worth) for worth in games(alive, places[alive] >= gone)])

    whole = worths(0)
    if threshold is not None and (whole < 0).any():
        raise InputError(
            f"threshold={threshold} is a share of the worth of all players, which is negative here ({whole.min():g}). "
            "Leave the threshold out, or subtract the worth of the empty coalition."
        )
    last = whole.copy()
    for gone in range(ceil(reach * orders.shape[1])):
        if threshold is not None:
            # No removal takes a share of a worth of zero, so such an order is walked to its end.
            alive = alive[(last[alive] > threshold * whole[alive]) | (whole[alive] == 0)]
        if not len(alive):
            break
        after = worths(gone + 1)
        marginals[alive, orders[alive, gone]], last[alive] = last[alive] - after, after
        removals[alive] += 1
    return marginals, removals


def walk_in_two_steps(
    games: Games, orders: np.ndarray, unions: np.ndarray, threshold: float | None, reach: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """As `walk`, but the members of a union add up to what the union contributes when it leaves as one player.

    `unions` numbers each player's union. Each takes the place in `orders` of one fixed member. Members differ
    from each other as they do in `walk`, and share the rest equally: a two-step Shapley value.
    """
    members = np.eye(unions.max() + 1)[unions]
    own, removals = walk(games, orders, threshold, reach)
    union_orders = np.argsort(np.argsort(orders, 1)[:, members.argmax(0)], 1)
    joint, _ = walk(lambda alive, present: games(alive, present[:, unions]), union_orders, threshold)
    return own + ((joint - own @ members) / members.sum(0))[:, unions], removals


def pooled(marginals: np.ndarray, factors: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """The nearest marginal contributions that are a sum of effects which players share. Each row keeps its total.

    Each factor names a level for each player, such as its operation or its edge. In a supernet, what sets a player
    apart from that sum is mostly sampling noise and the luck of its first weights, and retraining keeps neither.
    """
    levels = [[own == level for own in factor] for factor in factors for level in dict.fromkeys(factor)]
    design = np.array(levels, float).T
    return np.asarray(design @ np.linalg.lstsq(design, marginals.T)[0]).T


def _finite(worth: SupportsFloat) -> float:
    if not isfinite(value := float(worth)):
        raise InputError(f"The game returned {value}. The worth of every coalition must be a finite number.")
    return value


def check_enumerable(players: int) -> None:
    if players > MAX_EXACT_PLAYERS:
        raise InputError(
            f"Exact Shapley values need all 2^{players} coalitions of {players} players, and the limit is "
            f"{MAX_EXACT_PLAYERS} players. Sample instead, or use fewer operations or blocks."
        )


def coalition_worths(game: Game, players: int, codes: Iterable[int]) -> np.ndarray:
    """V of the coalitions in `codes`, and zero for the others. Bit i of a code says whether player i is present."""
    check_enumerable(players)
    worths, bits = np.zeros(1 << players), 1 << np.arange(players)
    for code in codes:
        worths[code] = _finite(game(code & bits > 0))
    return worths


def exact_values(worths: np.ndarray) -> ShapleyValues:
    players, codes = len(worths).bit_length() - 1, np.arange(len(worths))
    sizes = (codes[:, None] >> np.arange(players) & 1).sum(1)
    weights = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = []
    for bit in 1 << np.arange(players):
        without = codes[codes & bit == 0]
        values.append(weights[sizes[without]] @ (worths[without | bit] - worths[without]))
    return ShapleyValues(np.array(values), np.zeros(players))


def exact_shapley_values(game: Game, n_players: int) -> ShapleyValues:
    """By enumerating all coalitions, for at most 16 players."""
    return exact_values(coalition_worths(game, n_players, range(1 << n_players)))
