import math
from dataclasses import dataclass

import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.evolution import propose_diverse, propose_random, propose_regularised

PROPOSERS = pytest.mark.parametrize("propose", [propose_diverse, propose_regularised, propose_random])


def word(architecture):
    return "".join(edge.operation for edge in architecture.edges)


@dataclass
class Words:
    """Chains of the letters a to d. A word is equivalent to its reverse, and the budget limits the letter d."""

    length: int
    most_d: int = 99
    asked: int = 0

    def build(self, letters):
        return Architecture("words", tuple(Edge("net", i + 1, i, letter) for i, letter in enumerate(letters)))

    def sample(self, rng):
        return self.build("abcd"[int(4 * x)] for x in rng.random(self.length))

    def mutate(self, architecture, rng):
        letters = list(word(architecture))
        letters[int(self.length * rng.random())] = "abcd"[int(4 * rng.random())]
        return self.build(letters)

    def canonical(self, architecture):
        return min(word(architecture), word(architecture)[::-1])

    def admits(self, architecture):
        self.asked += 1
        return word(architecture).count("d") <= self.most_d


def matches(architecture):
    return sum(a == b for a, b in zip(word(architecture), "abccdccba", strict=False))


def search(propose, space, steps, count=1, score=matches, seed=0, history=()):
    history = list(history)
    for _ in range(steps):
        rng = np.random.default_rng([seed, len(history)])
        history += [(new, score(new)) for new in propose(history, count, space, Diversity(), rng)]
    return history


@PROPOSERS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("score", [matches, lambda a: 0.5, lambda a: math.nan if "a" in word(a) else matches(a)])
def test_exhausts_a_space_without_repeats_and_within_the_budget(propose, score):
    space = Words(3, most_d=0)
    found = [space.canonical(architecture) for architecture, _ in search(propose, space, 5, 4, score)]
    assert sorted(found) == [a + b + c for a in "abc" for b in "abc" for c in "abc" if a <= c]


@PROPOSERS
def test_resumes_from_the_history_and_asks_the_budget_lazily(propose):
    space = Words(9)
    whole = search(propose, space, 6, 3)
    assert len(whole) == space.asked == 18
    assert search(propose, Words(9), 2, 3, history=whole[:12]) == whole


@PROPOSERS
def test_gives_up_when_nothing_fits(propose):
    assert search(propose, Words(2, most_d=-1), 1) == []


def test_evolution_beats_random_search():
    def best(propose, steps):
        return np.mean([max(s for _, s in search(propose, Words(9), steps, seed=seed)) for seed in range(3)])

    assert best(propose_diverse, 40) >= best(propose_random, 40) + 1.5
    assert best(propose_regularised, 150) >= best(propose_random, 150) + 1


def test_a_batch_lies_delta_apart():
    history, nearest = search(propose_random, Words(6), 12), []
    for delta in (0, 0.3):
        batch = propose_diverse(history, 4, Words(6), Diversity(delta=delta), np.random.default_rng(0))
        nearest.append(distance_matrix(batch, Diversity())[np.triu_indices(4, 1)].min())
    assert nearest[0] < 0.3 < nearest[1]
