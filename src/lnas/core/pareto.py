"""Several objectives: a score to raise, and costs to lower that are known without evaluating."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def layers(scores: Floats, costs: Floats) -> NDArray[np.intp]:
    """0 for the front, 1 for what would be the front without it, and so on. A failure, NaN, is the worst score."""
    points = np.column_stack([-np.nan_to_num(scores, nan=-np.inf), costs])
    beats = (points[:, None] <= points).all(2) & (points[:, None] < points).any(2)
    found, left = np.zeros(len(points), np.intp), np.ones(len(points), bool)
    while left.any():
        left &= beats[left].any(0)
        found += left
    return found


def gains(values: Floats, costs: Floats, known_values: Floats, known_costs: Floats, budgets: Floats) -> Floats:
    """How much each new point would raise the best value within a budget, as a mean over `budgets`.

    That is its gain in hypervolume, with the costs weighed by where the budgets lie. A point that would gain nothing
    gets minus its shortfall at its own cost, so that all points can be ranked.
    """

    def best_within(limits: Floats) -> Floats:
        fits = (known_costs <= limits[:, None]).all(2)
        return np.asarray(np.where(fits, known_values, known_values.min()).max(1))

    raised = (values[:, None] - best_within(budgets)).clip(0) * (costs[:, None] <= budgets).all(2)
    return np.where(raised.any(1), raised.mean(1), (values - best_within(costs)).clip(max=0))


def holdings(scores: Floats, costs: Floats, budgets: Floats) -> Floats:
    """A ranking for parents: by layer, and within a layer by the share of the budgets at which a point is its best."""
    depth, merits = layers(scores, costs), np.zeros(len(scores))
    fits = (costs <= budgets[:, None]).all(2) & np.isfinite(scores)
    for layer in np.unique(depth):
        within = np.where(fits & (depth == layer), scores, -np.inf)
        winners = within.argmax(1)[np.isfinite(within).any(1)]
        merits += np.bincount(winners, minlength=len(scores)) / (len(budgets) + 1)
    return np.where(np.isfinite(scores), merits - depth, np.nan)
