import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance_matrix
from lnas.core.evolution import GUIDES, propose_diverse, propose_random, propose_regularised
from lnas.core.gaussian_process import features
from lnas.core.listed import Listed
from lnas.spaces.nb201 import NB201Space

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


def test_the_paths_are_those_of_two_edges_that_meet():
    space, rng = NB201Space(), np.random.default_rng(0)
    cells = [space.sample(rng) for _ in range(8)]
    found = [[(a.operation, b.operation) for a in c.edges for b in c.edges if a.target == b.source] for c in cells]
    counts = np.array([[paths.count(kind) for kind in product(space.operations, repeat=2)] for paths in found])
    points, expected = features(cells, path_weight=1), (counts - counts.mean(0)) / 2
    assert points @ points.T == pytest.approx(expected @ expected.T)


def test_a_long_chain_has_few_kinds_of_path():
    rng = np.random.default_rng(0)
    cells = [Words(300).sample(rng) for _ in range(20)]
    assert features(cells, 0.3).shape[1] - features(cells).shape[1] == 4 * 4


def test_paths_find_what_only_the_order_of_operations_decides():
    def steps_up(architecture):
        return sum(a + b in ("ab", "bc", "cd", "da") for a, b in pairwise(word(architecture)))

    def best(path_weight):
        propose = partial(propose_diverse, guide=GUIDES["paths"]._replace(path_weight=path_weight, children=60))
        return np.mean([max(s for _, s in search(propose, Words(10), 40, 1, steps_up, seed)) for seed in range(6)])

    assert best(GUIDES["paths"].path_weight) >= best(0) + 1


def test_a_lists_mutations_are_the_spaces_where_it_has_them_and_else_its_nearest_rows():
    space, rng = NB201Space(operations=("none", "skip_connect", "nor_conv_3x3")), np.random.default_rng(0)
    cells = [space.join(blocks) for blocks in product(*(node.blocks() for node in space.nodes))]
    whole, sparse = Listed(cells), Listed(cells[::13])
    assert {whole.mutate(cells[0], rng) for _ in range(200)} == set(space.neighbours(cells[0]))
    changes = {cell: len(set(cell.edges) - set(cells[0].edges)) for cell in cells[13::13]}
    nearest = {cell for cell in changes if changes[cell] <= sorted(changes.values())[9]}
    assert {sparse.mutate(cells[0], rng) for _ in range(400)} == nearest
    assert Listed(cells[:1]).mutate(cells[0], rng) == cells[0]


def test_a_list_may_hold_architectures_of_several_sizes():
    rng = np.random.default_rng(0)
    longest = Words(15).sample(rng)
    cells = [Architecture(longest.space, longest.edges[:size]) for size in range(1, 16)]
    listed = Listed(cells)
    assert {listed.mutate(cells[7], rng) for _ in range(200)} == {*cells[2:7], *cells[8:13]}
