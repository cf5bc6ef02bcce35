"""Seeded splits by class that keep the copies of an image, and any other group, together."""

from collections.abc import Sequence

import numpy as np

from lnas.core.errors import InputError

QUANTILES = 10
"""The most bins that a quantity is split by. Each also has at least so many groups."""


def stratify(
    labels: np.ndarray, keys: np.ndarray, fraction: float, subsample: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The positions that stay and those held out. Items with equal `keys` count as one and go to the same side.

    If `fraction` is above 0, each class with two distinct items appears on both sides.
    """
    if not (0 <= fraction < 1 and 0 < subsample <= 1):
        raise InputError(f"Cannot hold out {fraction} of a subsample of {subsample}: both are shares from 0 to 1.")
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    # Shuffled by position and not by key, so that another image size gives the same split.
    shuffled = rng.permutation(np.sort(first))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    stays, held = np.zeros((2, len(first)), bool)
    for members in np.split(by_class, np.flatnonzero(np.diff(labels[by_class])) + 1):
        members = group[members[: max(2, round(subsample * len(members)))]]
        count = min(max(1, round(fraction * len(members))), len(members) - 1) if fraction else 0
        held[members[:count]] = True
        stays[members[count:]] = True
    return np.flatnonzero(stays[group]), np.flatnonzero(held[group])


def stratify_groups(
    labels: np.ndarray, groups: np.ndarray, fraction: float, subsample: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `stratify`, where a group may hold several classes. It counts for the one that the fewest groups have."""
    _, group = np.unique(groups, return_inverse=True)
    width = labels.max() + 1
    rarity = _groups_per_class(labels, groups, width)[labels] * width + labels
    rarest = np.full(group.max() + 1, rarity.max())
    np.minimum.at(rarest, group, rarity)
    stays, held = stratify(rarest[group] % width, group, fraction, subsample, rng)
    for label in np.setdiff1d(labels, labels[stays]):
        if label not in labels[stays]:  # The group of an earlier class may have brought it back.
            members = np.flatnonzero(group == group[np.argmax(labels == label)])
            stays, held = np.union1d(stays, members), np.setdiff1d(held, members)
    if fraction and not len(held):
        raise InputError("No group can be held out without taking a class from training. Add groups.")
    return stays, held


def stratify_labels(
    labels: np.ndarray, groups: np.ndarray, fraction: float, subsample: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `stratify`, for rows of 0 and 1. A group counts for its rarest label, and every label stays in training."""
    _, group = np.unique(groups, return_inverse=True)
    marked = np.zeros((group.max() + 1, labels.shape[1]), bool)
    np.logical_or.at(marked, group, labels > 0)
    rarest_first = np.argsort(marked.sum(0), kind="stable")
    strata = np.where(marked.any(1), marked[:, rarest_first].argmax(1), -1)
    stays, held = stratify(strata[group], group, fraction, subsample, rng)
    for label in np.flatnonzero(marked.any(0) & ~labels[stays].any(0)):
        if not labels[stays, label].any():  # The group of an earlier label may have brought it back.
            members = np.flatnonzero(group == marked[:, label].argmax())
            stays, held = np.union1d(stays, members), np.setdiff1d(held, members)
    if fraction and not len(held):
        raise InputError("No image can be held out without taking a label from training. Add images.")
    return stays, held


def stratify_numbers(
    numbers: np.ndarray, groups: np.ndarray, fraction: float, subsample: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """As `stratify`, by quantiles of each group's mean in the first column, so that both sides span the range."""
    _, group = np.unique(groups, return_inverse=True)
    means = np.bincount(group, numbers[:, 0]) / np.bincount(group)
    bins = min(QUANTILES, max(1, len(means) // QUANTILES))
    edges = np.sort(means)[np.arange(1, bins) * len(means) // bins]
    return stratify(np.searchsorted(edges, means)[group], group, fraction, subsample, rng)


def _groups_per_class(labels: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    pairs = np.unique(np.unique(groups, return_inverse=True)[1] * classes + labels)
    return np.bincount(pairs % classes, minlength=classes)


def require_per_class(labels: np.ndarray, groups: np.ndarray, classes: Sequence[str], least: int) -> None:
    """Name the classes that have fewer than `least` distinct items."""
    if len(classes) < 2:
        raise InputError(f"Classification needs at least two classes, but there is only {', '.join(classes)}.")
    counts = _groups_per_class(labels, groups, len(classes))
    small = [f"{name!r} has {count}" for name, count in zip(classes, counts, strict=True) if count < least]
    if small:
        raise InputError(
            f"Each class needs at least {least} distinct images to be split, but {listing(small)}. "
            "The copies of an image count once, and so does a group (see data.groups). Add images, or remove the class."
            + (" If the labels are a quantity, set data.task=regression." if all(map(str.isdigit, classes)) else "")
        )


def require_variety(targets: np.ndarray, groups: np.ndarray, names: Sequence[str], splits: int) -> None:
    """Of targets shaped (N, outputs). Each of the `splits` that they have to serve needs two distinct images."""
    if (count := len(np.unique(groups))) < 2 * splits:
        raise InputError(
            f"At least {2 * splits} distinct training images are needed, but there are {count}. "
            "The copies of an image count once, and so does a group (see data.groups)."
        )
    constant = [f"{name!r} is {own[0]:g}" for name, own in zip(names, targets.T, strict=True) if np.ptp(own) == 0]
    if constant:
        raise InputError(f"A constant target cannot be learnt, but in every training image {listing(constant)}.")


def listing(names: Sequence[object], most: int = 10, separator: str = ", ") -> str:
    more = f"{separator}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(map(str, names[:most])) + more
