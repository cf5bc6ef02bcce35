"""The few statistics that results are reported with."""

from collections.abc import Sequence
from math import atanh, sqrt, tanh

import numpy as np

Z95 = 1.96


def rank_correlation(a: Sequence[float] | np.ndarray, b: Sequence[float] | np.ndarray) -> float | None:
    """Spearman's ρ, or None where one side does not vary."""
    from scipy.stats import spearmanr

    return float(spearmanr(a, b)[0]) if min(len(set(a)), len(set(b))) > 1 else None


def correlation_interval(rho: float | None, count: int) -> str | None:
    """Fisher's 95 % interval, with a variance that is widened for ranks."""
    if rho is None or count < 4 or abs(rho) >= 1:
        return None
    half = Z95 * sqrt((1 + rho**2 / 2) / (count - 3))
    return f"{tanh(atanh(rho) - half):.2f} to {tanh(atanh(rho) + half):.2f}"


def interval(values: Sequence[float] | np.ndarray) -> tuple[float, float | None]:
    """The mean, and the half-width of its 95 % t interval if there are several values."""
    from scipy.special import stdtrit

    count = len(values)
    half = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / sqrt(count)) if count > 1 else None
    return float(np.mean(values)), half


def difference(a: Sequence[float], b: Sequence[float]) -> tuple[float, float]:
    """The mean of `a` less that of `b`, and the half-width of Welch's 95 % interval."""
    from scipy.stats import ttest_ind

    low, high = ttest_ind(a, b, equal_var=False).confidence_interval()
    return float(np.mean(a) - np.mean(b)), float(high - low) / 2


def score_interval(score: float, examples: float) -> tuple[float, float]:
    """Wilson's 95 % interval of a share of `examples`. Unlike the normal one, it holds for few and near 0 or 1."""
    spread = Z95**2 / examples
    half = sqrt(spread * score * (1 - score) + spread**2 / 4)
    centre = score + spread / 2
    return max(0.0, (centre - half) / (1 + spread)), min(1.0, (centre + half) / (1 + spread))


def percent(values: Sequence[float] | np.ndarray) -> str:
    mean, half = interval(values)
    return f"{100 * mean:.2f}" + ("" if half is None else f" ± {100 * half:.2f}")


def p_greater(a: Sequence[float], b: Sequence[float]) -> float | None:
    """Student's one-sided test of the hypothesis that `a` has no greater mean than `b`."""
    from scipy.stats import ttest_ind

    if min(len(a), len(b)) < 2 or max(np.ptp(a), np.ptp(b)) == 0:
        return None
    return float(ttest_ind(a, b, alternative="greater").pvalue)
