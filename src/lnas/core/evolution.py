"""What to evaluate next. A proposal depends on the history and the generator alone, so a run resumes by replaying."""

from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np

from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, Floats
from lnas.core.diversity import diverse_m_best
from lnas.core.gaussian_process import GaussianProcess, features, fill_failures, standardise

History = Sequence[tuple[Architecture, float]]
"""Architectures with their scores, oldest first. Higher is better, and NaN marks a failure."""

NOISE, OPTIMISM = 0.01, 1.0
PARENT_DECAY = 0.7
"""Each parent has this share of the children of the one above it."""
MUTATION_TRIES, MAX_REFUSED = 50, 20_000


class Space(Protocol):
    def sample(self, rng: np.random.Generator) -> Architecture: ...

    def mutate(self, architecture: Architecture, rng: np.random.Generator) -> Architecture: ...

    def canonical(self, architecture: Architecture) -> Hashable:
        """Equal for equivalent architectures."""

    def admits(self, architecture: Architecture) -> bool:
        """Whether it fits the budget. Asked only about an architecture that would otherwise be proposed."""


class _Proposals:
    """Collects architectures that are new and fit the budget."""

    def __init__(self, history: History, space: Space) -> None:
        self.history, self.space = history, space
        self.seen = {space.canonical(architecture) for architecture, _ in history}
        self.taken: list[Architecture] = []

    def offer(self, architecture: Architecture) -> bool:
        key = self.space.canonical(architecture)
        if key in self.seen:
            return False
        self.seen.add(key)
        if admitted := self.space.admits(architecture):
            self.taken.append(architecture)
        return admitted

    def fill(self, count: int, rng: np.random.Generator) -> list[Architecture]:
        """Add random architectures until there are `count`, or the space has no more to give."""
        known = [architecture for architecture, _ in self.history]
        repeats = refused = 0
        # Uniform draws miss the last unseen architecture for this long with a chance of e⁻¹⁵.
        while len(self.taken) < count and repeats < 1_000 + 30 * len(self.seen) and refused < MAX_REFUSED:
            before, fitting = len(self.seen), len(known) + len(self.taken)
            # Under a budget that samples hardly ever meet, the neighbours of what did fit are the better bet.
            if refused > 200 and fitting and rng.random() < 0.5:
                index = int(rng.integers(fitting))
                parent = known[index] if index < len(known) else self.taken[index - len(known)]
                candidate = self.space.mutate(parent, rng)
            else:
                candidate = self.space.sample(rng)
            if self.offer(candidate):
                repeats = refused = 0
            elif len(self.seen) > before:
                repeats, refused = 0, refused + 1
            else:
                repeats += 1
        return self.taken


def propose_random(
    history: History, count: int, space: Space, diversity: Diversity, rng: np.random.Generator
) -> list[Architecture]:
    """Random search without repeats. `diversity` is there for the signature that all proposers share."""
    return _Proposals(history, space).fill(count, rng)


def propose_regularised(
    history: History,
    count: int,
    space: Space,
    diversity: Diversity,
    rng: np.random.Generator,
    *,
    population: int = 10,
    tournament: int = 3,
) -> list[Architecture]:
    """Regularised evolution (Real et al. 2019): mutate the best of `tournament` among the latest `population`."""
    proposals = _Proposals(history, space)
    if len(history) >= population:
        living = history[-population:]
        scores = np.array([score for _, score in living], float)
        for _ in range(MUTATION_TRIES * count):
            rivals = rng.choice(population, min(tournament, population), replace=False)
            winner = rivals[np.argsort(-scores[rivals], kind="stable")[0]]
            if proposals.offer(space.mutate(living[winner][0], rng)) and len(proposals.taken) == count:
                break
    return proposals.fill(count, rng)


def propose_diverse(
    history: History,
    count: int,
    space: Space,
    diversity: Diversity,
    rng: np.random.Generator,
    *,
    initial: int = 5,
    parents: int = 10,
    children: int = 120,
) -> list[Architecture]:
    """Mutate the history's diverse M-best, and take the diverse M-best of the offspring by a surrogate's upper bound.

    Proposals are random until `initial` evaluations have succeeded.
    """
    proposals = _Proposals(history, space)
    known = [architecture for architecture, _ in history]
    scores = np.array([score for _, score in history], float)
    succeeded = np.count_nonzero(np.isfinite(scores))
    if succeeded >= max(initial, 1) and count > 0:
        best = diverse_m_best(known, scores, min(parents, int(succeeded)), diversity, rng).indices
        offspring = _breed([known[index] for index in best], max(children, 4 * count), space, rng)
        evaluated = set(known)
        pool = [child for child in dict.fromkeys(offspring) if child not in evaluated]
        bounds = _upper_bounds(known, scores, pool)
        diverse_m_best(pool, bounds, count, diversity, rng, lambda index: proposals.offer(pool[index]))
    return proposals.fill(count, rng)


def _breed(parents: list[Architecture], count: int, space: Space, rng: np.random.Generator) -> list[Architecture]:
    """`count` children, with some grandchildren and strangers to lead out of a local optimum."""
    shares = PARENT_DECAY ** np.arange(len(parents))
    children = [space.mutate(parents[index], rng) for index in rng.choice(len(parents), count, p=shares / shares.sum())]
    grandchildren = [space.mutate(child, rng) for child in children[: count // 2]]
    return children + grandchildren + [space.sample(rng) for _ in range(count // 6)]


def _upper_bounds(known: list[Architecture], scores: Floats, pool: list[Architecture]) -> Floats:
    # The logarithm of the gap to the best spreads out the leaders, which a few very poor scores would squeeze together.
    scores = fill_failures(scores)
    gaps = scores.max() - scores
    values = standardise(-np.log(gaps + 0.2 * (np.median(gaps) or gaps.max() or 1)))
    model = GaussianProcess(features(known + pool), NOISE)
    model.observe(range(len(known)))
    amplitude = np.square(model.whitener @ values).mean() or 1
    return (model.mean(values) + OPTIMISM * np.sqrt(amplitude * model.variance))[len(known) :]
