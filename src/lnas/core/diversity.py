"""Diverse M-best: the best candidates that lie more than δ apart (equations 11 and 12 of the Diversity paper)."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lnas.core.distance import Diversity, EncodedGraphs, Floats, distance_matrix, read_settings
from lnas.core.embedding import Embedding, Encoded, GraphLike
from lnas.core.errors import InputError
from lnas.core.gaussian_process import fill_failures
from lnas.core.statistics import rank_correlation

log = logging.getLogger(__name__)

MAX_BATCH = 32_768
ROUNDS, LEAST_ROUND = 8, 4
"""An automatic δ is revised between rounds. A round's candidates can be evaluated side by side."""
REACH = 32
"""It considers this many candidates for each one that it selects."""


class Selection(NamedTuple):
    indices: list[int]
    """By score, best first."""
    filled: int
    """How many of them a given δ had passed over."""


def check_request(architectures: Sequence[GraphLike], scores: ArrayLike, m: int) -> Floats:
    """The scores as an array, once they and `m` are known to fit the candidates."""
    if not isinstance(m, Integral) or isinstance(m, bool) or m < 1:
        raise InputError(f"m must be a whole number, 1 or more, not {m!r}.")
    try:
        values = np.asarray(scores, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The scores must be numbers: {error}.") from error
    if values.shape != (len(architectures),):
        raise InputError(f"{len(architectures)} architectures need one score each, not scores shaped {values.shape}.")
    return values


def select_diverse(
    architectures: Sequence[GraphLike],
    scores: ArrayLike,
    m: int,
    delta: float | Literal["auto"] = 0.4,
    *,
    seed: int = 0,
    **settings: Any,
) -> list[int]:
    """The indices of `m` high-scoring architectures that lie more than `delta` apart, best first.

    `delta=0` is top-M. If too few are that far apart, the best of the rest fill up and a warning is logged.
    `delta="auto"` is half the median distance among the top `m`, which suits any space.
    NaN scores come last. The keywords are those of `Diversity`; `seed` matters when `probability` is below 1.
    """
    diversity = read_settings({"delta": delta, **settings})
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    indices, filled = diverse_m_best(architectures, scores, m, diversity, np.random.default_rng(seed))
    if filled:
        log.warning(
            f"delta={diversity.delta:g} leaves only {len(indices) - filled} of {len(indices)} architectures. "
            f"Filled up with the {filled} best of the rest; a smaller delta avoids this."
        )
    return indices


def diverse_m_best(
    architectures: Sequence[GraphLike],
    scores: ArrayLike,
    m: int,
    diversity: Diversity,
    rng: np.random.Generator,
    accept: Callable[[int], bool] | None = None,
) -> Selection:
    """Select `m` candidates, or all that there are. It logs nothing: the caller reports `filled`.

    `accept(index)` is asked at most once, and only when that candidate is about to be taken: true means taken.
    """
    values = check_request(architectures, scores, m)
    order = np.argsort(-values, kind="stable")
    scored, unscored = np.split(order, [np.count_nonzero(~np.isnan(values))])
    if diversity.delta == "auto":
        # With no result to go by, a candidate is expected to rank in the middle: see `AutomaticDelta`.
        half = _spread([architectures[index] for index in scored[:m].tolist()], diversity) / 2
        indices, _ = diverse_m_best(architectures, values, m, replace(diversity, delta=half), rng, accept)
        return Selection(indices, 0)
    asked: set[int] = set()

    def take(index: int) -> bool:
        if index in asked:
            return False
        asked.add(index)
        return accept is None or accept(index)

    chosen: list[int] = []
    filled = 0
    if diversity.delta > 0 and diversity.probability > 0:
        chosen += islice(_far_apart(architectures, scored, 2 * m, diversity, rng, take), m)
        rest = list(islice(filter(take, map(int, scored)), m - len(chosen)))
        chosen, filled = chosen + rest, len(rest)
    else:
        chosen += islice(filter(take, map(int, scored)), m)
    chosen += islice(filter(take, map(int, unscored)), m - len(chosen))
    return Selection(order[np.isin(order, chosen)].tolist(), filled)


class AutomaticDelta:
    """Diverse M-best in rounds, where each evaluated candidate gets a δ of its own:

        δ = spread · √(1 − ρ²) · the share of the results that beat its own

    The spread is the median distance among the top M, which scales δ to the space. ρ is the rank correlation of the
    proxy with the results so far, so √(1 − ρ²) is the part of them that it fails to explain, and a perfect proxy gives
    top-M. The last factor clears the most room around the worst results. A candidate is never passed over for a result
    that lies no nearer to it than the best one does. `accept` is asked once about each that comes into consideration.
    """

    def __init__(
        self,
        architectures: Sequence[GraphLike],
        scores: ArrayLike,
        m: int,
        diversity: Diversity,
        rng: np.random.Generator,
        accept: Callable[[int], bool] = lambda index: True,
    ) -> None:
        self.scores, self.m = check_request(architectures, scores, m), m
        self.probability, self.rng = diversity.probability, rng
        ranked: list[int] = np.argsort(-self.scores, kind="stable").tolist()
        self.pool = np.array(list(islice(filter(accept, ranked), REACH * m)), np.int64)
        graphs = [architectures[index] for index in self.pool.tolist()]
        self.architectures, self.batch = architectures, EncodedGraphs(Embedding(diversity), graphs)
        self.spread = _spread(graphs[:m], diversity)
        self.delta = 0.0
        """The largest δ of the latest round."""
        self._known: dict[int, tuple[Floats, NDArray[np.bool_]]] = {}

    def select(self, results: Mapping[int, float | None]) -> list[int]:
        """The next round, given all results so far by index, with None for a failure. Empty once there are `m`."""
        count = min(max(-(-self.m // ROUNDS), LEAST_ROUND), self.m - len(results))
        free = ~np.isin(self.pool, list(results))
        passed_over = np.zeros(len(self.pool), bool)
        if results and count and free.any():
            values = fill_failures(np.array(list(results.values()), float))
            # A negative correlation earns no trust. Rounding lets a perfect one be exactly 1.
            rho = round(max(rank_correlation(fill_failures(self.scores[list(results)]), values) or 0, 0), 9)
            deltas = self.spread * np.sqrt(1 - rho**2) * (values > values[:, None]).mean(1)
            distances, enforced = map(np.array, zip(*map(self._constraints, results), strict=True))
            passed_over = (enforced & (distances < deltas[:, None]) & (distances < distances[values.argmax()])).any(0)
            self.delta = float(deltas.max())
        return [*self.pool[free & ~passed_over][:count].tolist(), *self.pool[free & passed_over].tolist()][:count]

    def _constraints(self, index: int) -> tuple[Floats, NDArray[np.bool_]]:
        """A candidate's distances to the pool, and where equation 12 enforces its δ."""
        if index not in self._known:
            centre = self.batch.embedding.encode(self.architectures[index])
            distances = self.batch.distances(centre, np.arange(len(self.pool)))
            self._known[index] = distances, self.rng.random(len(distances)) < self.probability
        return self._known[index]


def _spread(architectures: Sequence[GraphLike], diversity: Diversity) -> float:
    """The median distance between two of them."""
    if len(architectures) < 2:
        return 0.0
    return float(np.median(distance_matrix(architectures, diversity)[np.triu_indices(len(architectures), 1)]))


def _far_apart(
    architectures: Sequence[GraphLike],
    order: NDArray[np.intp],
    size: int,
    diversity: Diversity,
    rng: np.random.Generator,
    take: Callable[[int], bool],
) -> Iterator[int]:
    """The greedy solutions in turn. Batches double, so a small δ looks at few candidates and a large one is fast."""
    embedding = Embedding(diversity)
    selected: list[Encoded] = []

    def outside(batch: EncodedGraphs, alive: NDArray[np.intp], centre: Encoded) -> NDArray[np.intp]:
        blocked = rng.random(len(alive)) < diversity.probability
        if blocked.any():
            blocked[blocked] = batch.distances(centre, alive[blocked]) <= float(diversity.delta)
        return alive[~blocked]

    while len(order):
        indices, order = order[:size].tolist(), order[size:]
        size = min(2 * size, MAX_BATCH)
        batch = EncodedGraphs(embedding, (architectures[index] for index in indices))
        alive = np.arange(len(indices))
        for centre in selected:
            alive = outside(batch, alive, centre)
        while len(alive):
            best, alive = alive[0], alive[1:]
            if take(indices[best]):
                yield indices[best]
                selected.append(batch.graphs[best])
                alive = outside(batch, alive, selected[-1])
