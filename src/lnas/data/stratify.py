"""Seeded splits by class that keep the copies of an image, and any other group, together."""

from collections.abc import Sequence

import numpy as np

from lnas.core.errors import InputError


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
        )


def listing(names: Sequence[object], most: int = 10, separator: str = ", ") -> str:
    more = f"{separator}and {len(names) - most:,} more" if len(names) > most else ""
    return separator.join(map(str, names[:most])) + more
