"""Diverse M-best: the best candidates that lie more than δ apart (equations 11 and 12 of the Diversity paper)."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lnas.core.distance import Batch, Diversity, Floats, read_settings
from lnas.core.embedding import Embedding, Encoded, Graph
from lnas.core.errors import InputError

log = logging.getLogger(__name__)

MAX_BATCH = 32_768


class Selection(NamedTuple):
    indices: list[int]
    """By score, best first."""
    filled: int
    """How many of them δ had passed over."""


def check_request(architectures: Sequence[Graph], scores: ArrayLike, m: int) -> Floats:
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
    architectures: Sequence[Graph], scores: ArrayLike, m: int, delta: float = 0.4, *, seed: int = 0, **settings: Any
) -> list[int]:
    """The indices of `m` high-scoring architectures that lie more than `delta` apart, best first.

    `delta=0` is top-M. If too few are that far apart, the best of the rest fill up and a warning is logged.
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
    architectures: Sequence[Graph],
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


def _far_apart(
    architectures: Sequence[Graph],
    order: NDArray[np.intp],
    size: int,
    diversity: Diversity,
    rng: np.random.Generator,
    take: Callable[[int], bool],
) -> Iterator[int]:
    """The greedy solutions in turn. Batches double, so a small δ looks at few candidates and a large one is fast."""
    embedding = Embedding(diversity)
    selected: list[Encoded] = []

    def outside(batch: Batch, alive: NDArray[np.intp], centre: Encoded) -> NDArray[np.intp]:
        blocked = rng.random(len(alive)) < diversity.probability
        if blocked.any():
            blocked[blocked] = batch.distances(centre, alive[blocked]) <= diversity.delta
        return alive[~blocked]

    while len(order):
        indices, order = order[:size].tolist(), order[size:]
        size = min(2 * size, MAX_BATCH)
        batch = Batch(embedding, (architectures[index] for index in indices))
        alive = np.arange(len(indices))
        for centre in selected:
            alive = outside(batch, alive, centre)
        while len(alive):
            best, alive = alive[0], alive[1:]
            if take(indices[best]):
                yield indices[best]
                selected.append(batch.graphs[best])
                alive = outside(batch, alive, selected[-1])
