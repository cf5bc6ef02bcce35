"""What to evaluate next. A proposal depends on the history and the generator alone, so a run resumes by replaying."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from lnas.core import pareto
from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, Floats
from lnas.core.diversity import diverse_m_best
from lnas.core.gaussian_process import GaussianProcess, features, fill_failures, standardise

History = Sequence[tuple[Architecture, float]]
"""Architectures with their scores, oldest first. Higher is better, and NaN marks a failure."""

OPTIMISM = 1.0
MUTATION_TRIES, MAX_REFUSED = 50, 20_000


class Guide(NamedTuple):
    """How Divs-evolution breeds offspring and rates them."""

    path_weight: float
    """The share of paths in what the surrogate sees."""
    noise: float
    poor_noise: float
    """The further noise of the worst result, which falls with the cube of the rank to none for the best.

    What an edge does in a poor cell says little about a good one. Taken at face value, a few early poor cells keep the
    search from ever trying their edges on the leaders.
    """
    warp: float
    """Gaps to the best score count by their logarithm from this share of the median gap on."""
    children: int
    parent_decay: float
    """Each parent has this share of the children of the one above it."""


GUIDES = {
    "paths": Guide(path_weight=0.3, noise=0.05, poor_noise=2.0, warp=0.3, children=240, parent_decay=0.8),
    "counts": Guide(path_weight=0.0, noise=0.01, poor_noise=0.0, warp=0.2, children=120, parent_decay=0.7),
}


class TradeOff(NamedTuple):
    """Makes a search look for the best score at every budget, and not for the best of all."""

    costs: Callable[[Sequence[Architecture]], Floats]
    """A row for each architecture."""
    budgets: Floats
    """Rows of limits on those costs, which say where the front matters."""

    def ranked(self, history: History) -> History:
        """With each score replaced by its standing among the fronts."""
        known = [architecture for architecture, _ in history]
        scores = np.array([score for _, score in history], float)
        return list(zip(known, pareto.holdings(scores, self.costs(known), self.budgets).tolist(), strict=True))


class Sampler(Protocol):
    def sample(self, rng: np.random.Generator) -> Architecture: ...

    def mutate(self, architecture: Architecture, rng: np.random.Generator) -> Architecture: ...

    def canonical(self, architecture: Architecture) -> Hashable:
        """Equal for equivalent architectures."""

    def admits(self, architecture: Architecture) -> bool:
        """Whether it fits the budget. Asked only about an architecture that would otherwise be proposed."""


class _Proposals:
    """Collects architectures that are new and fit the budget."""

    def __init__(self, history: History, space: Sampler) -> None:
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
    history: History, count: int, space: Sampler, diversity: Diversity, rng: np.random.Generator
) -> list[Architecture]:
    """Random search without repeats. `diversity` is there for the signature that all proposers share."""
    return _Proposals(history, space).fill(count, rng)


def propose_regularised(
    history: History,
    count: int,
    space: Sampler,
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
    space: Sampler,
    diversity: Diversity,
    rng: np.random.Generator,
    *,
    initial: int = 5,
    parents: int = 10,
    guide: Guide = GUIDES["paths"],
    trade_off: TradeOff | None = None,
) -> list[Architecture]:
    """Mutate the history's diverse M-best, and take the diverse M-best of the offspring by a surrogate's upper bound.

    With a trade-off, parents come from the front, and offspring are rated by what their bound would add to it.
    Proposals are random until `initial` evaluations have succeeded.
    """
    proposals = _Proposals(history, space)
    known = [architecture for architecture, _ in history]
    scores = np.array([score for _, score in history], float)
    succeeded = np.count_nonzero(np.isfinite(scores))
    if succeeded >= max(initial, 1) and count > 0:
        # Parents are ranked by their results, and an automatic δ is 0 where the ranking is beyond doubt.
        among_parents = replace(diversity, delta=0) if diversity.delta == "auto" else diversity
        merits = np.array([merit for _, merit in trade_off.ranked(history)]) if trade_off else scores
        best = diverse_m_best(known, merits, min(parents, int(succeeded)), among_parents, rng).indices
        offspring = _breed([known[i] for i in best], max(guide.children, 4 * count), guide.parent_decay, space, rng)
        evaluated = set(known)
        pool = [child for child in dict.fromkeys(offspring) if child not in evaluated]
        values, bounds = _upper_bounds(known, scores, pool, guide._replace(poor_noise=0) if trade_off else guide)
        if trade_off and pool:
            bounds = pareto.gains(bounds, trade_off.costs(pool), values, trade_off.costs(known), trade_off.budgets)
        diverse_m_best(pool, bounds, count, diversity, rng, lambda index: proposals.offer(pool[index]))
    return proposals.fill(count, rng)


def _breed(
    parents: list[Architecture], count: int, decay: float, space: Sampler, rng: np.random.Generator
) -> list[Architecture]:
    """`count` children, with some grandchildren and strangers to lead out of a local optimum."""
    shares = decay ** np.arange(len(parents))
    children = [space.mutate(parents[index], rng) for index in rng.choice(len(parents), count, p=shares / shares.sum())]
    grandchildren = [space.mutate(child, rng) for child in children[: count // 2]]
    return children + grandchildren + [space.sample(rng) for _ in range(count // 6)]


def _upper_bounds(
    known: list[Architecture], scores: Floats, pool: list[Architecture], guide: Guide
) -> tuple[Floats, Floats]:
    """The scores on the surrogate's scale, and the pool's bounds on it."""
    # The logarithm of the gap to the best spreads out the leaders, which a few very poor scores would squeeze together.
    scores = fill_failures(scores)
    gaps = scores.max() - scores
    values = standardise(-np.log(gaps + guide.warp * (np.median(gaps) or gaps.max() or 1)))
    model = GaussianProcess(features(known + pool, guide.path_weight), guide.noise)
    model.observe(range(len(known)), guide.poor_noise * (scores > scores[:, None]).mean(1) ** 3)
    amplitude = np.square(model.whitener @ values).mean() or 1
    return values, (model.mean(values) + OPTIMISM * np.sqrt(amplitude * model.variance))[len(known) :]
