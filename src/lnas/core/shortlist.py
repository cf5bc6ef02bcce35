"""Adaptive diverse M-best: evaluate one candidate at a time, and learn from the results how far to trust the proxy.

The metric is modelled as offset + scale · (proxy + τ · f(architecture) + noise), with f a Gaussian process. A small τ
gives top-M. A large τ makes a result speak for similar candidates, which sends the next evaluation far from a poor one.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from lnas.core.architecture import Architecture
from lnas.core.distance import Floats
from lnas.core.diversity import check_request
from lnas.core.errors import InputError
from lnas.core.gaussian_process import GaussianProcess, features, fill_failures, kernel, standardise

DOUBTS = (0.4, 1.5, 7.0)
"""The values of τ, equally likely at the start."""
PROXY_NOISE, RESIDUAL_NOISE = 0.2, 0.25
"""Standard deviations of what the architecture does not explain: in the proxy's units, and as a share of τ."""
INVERSE_SCALES = np.exp(np.linspace(-3, 5, 33))
"""The grid for 1 / scale, in units of τ over the results' standard deviation."""
LEADERS, SMOOTHING = 150, 0.7
MAX_POOL = 5_000


def shortlist(
    architectures: Sequence[Architecture], scores: ArrayLike, m: int, evaluate: Callable[[int], float]
) -> list[int]:
    """Call `evaluate(index)` on `m` candidates, or on all if there are fewer, and return them best first.

    `scores` is a cheap proxy for what `evaluate` returns, and higher is better for both. Only the order of the scores
    matters, and the metric's unit and offset do not. NaN marks a missing score or a failed evaluation.
    """
    values = check_request(architectures, scores, m)
    order = np.argsort(-values, kind="stable")[: max(MAX_POOL, m)].tolist()
    pool = [architectures[index] for index in order]
    if not all(isinstance(architecture, Architecture) and architecture.edges for architecture in pool):
        raise InputError("shortlist needs Architecture objects with edges. Read text with Architecture.parse.")
    if not pool:
        return []
    points = features(pool)
    proxy = _smooth(_normal_scores(values)[order], points)
    models = [GaussianProcess(points, RESIDUAL_NOISE**2 + (PROXY_NOISE / doubt) ** 2) for doubt in DOUBTS]
    # The proxy's favourite goes first, so that a perfect proxy loses nothing.
    chosen, results = [0], [_metric(evaluate, order[0])]
    while len(chosen) < min(m, len(pool)):
        metric = standardise(fill_failures(np.array(results)))
        for model in models:
            model.observe(chosen[-1:])
        evidence, gains = zip(
            *(_forecast(model, proxy / doubt, chosen, metric) for model, doubt in zip(models, DOUBTS, strict=True)),
            strict=True,
        )
        gain = np.exp(np.array(evidence) - max(evidence)) @ np.array(gains)
        gain[chosen] = -np.inf
        # Candidates that tie but for rounding go by the proxy, so that the metric's unit cannot decide.
        chosen.append(int(np.argmax(gain >= gain.max() - 1e-9 * abs(gain.max()))))
        results.append(_metric(evaluate, order[chosen[-1]]))
    return [order[chosen[place]] for place in np.argsort(-np.array(results), kind="stable")]


def _metric(evaluate: Callable[[int], float], index: int) -> float:
    result = evaluate(index)
    try:
        return float(result)
    except (TypeError, ValueError) as error:
        raise InputError(f"evaluate({index}) must return a number, or NaN for a failure, not {result!r}.") from error


def _normal_scores(values: Floats) -> Floats:
    from scipy.special import ndtri

    _, level, counts = np.unique(np.where(np.isnan(values), -np.inf, values), return_inverse=True, return_counts=True)
    return np.asarray(ndtri((np.cumsum(counts) - counts / 2) / len(values))[level])


def _smooth(proxy: Floats, points: Floats) -> Floats:
    """Pull each leader toward the leaders that resemble it: among the best few, much of a proxy's order is luck."""
    lead = proxy[:LEADERS] - proxy[:LEADERS].min()
    covariance = kernel(points[:LEADERS], points[:LEADERS])
    luck = np.linalg.solve(covariance + np.eye(len(lead)), lead)
    return proxy - SMOOTHING * np.pad(luck, (0, len(proxy) - len(lead)))


def _forecast(model: GaussianProcess, prior: Floats, chosen: list[int], metric: Floats) -> tuple[float, Floats]:
    """The log evidence for one τ, with the scale integrated out, and each candidate's expected improvement."""
    from scipy.special import ndtr

    prior = prior - prior[chosen].mean()
    residuals = model.whitener @ (np.outer(metric, INVERSE_SCALES) - prior[chosen, None])
    likelihood = (len(chosen) - 1) * np.log(INVERSE_SCALES) - np.square(residuals).sum(0) / 2
    weights = np.exp(likelihood - likelihood.max())
    evidence = likelihood.max() + np.log(weights.sum()) + np.log(model.whitener.diagonal()).sum()
    inverse_scale = np.exp(np.average(np.log(INVERSE_SCALES), weights=weights))
    values = metric * inverse_scale
    spread = np.sqrt(model.variance + model.noise)
    z = (prior + model.mean(values - prior[chosen]) - values.max()) / spread
    return float(evidence), spread * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)) / inverse_scale
