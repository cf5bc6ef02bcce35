"""Keeping the copies of an image, and the images of a group, in one split."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from lnas.core import memory
from lnas.core.errors import InputError
from lnas.data.batches import CPU
from lnas.data.copies import first_alike, joined, near_copies, thumbnails
from lnas.data.pixels import pieces
from lnas.data.splits import ImageSplit, Parts
from lnas.data.stratify import listing

Scope = Literal["everywhere", "in train", "equal pixels", "nowhere"]
"""`equal pixels` compares all splits and knows no near copies. `nowhere` only keeps equal training images together."""

BYTES_PER_IMAGE = 4096
"""The peak of a search for near copies: thumbnails, outlines and lists of neighbours."""


def separate(parts: Parts, scope: Scope, drop: bool = True) -> tuple[Parts, list[str]]:
    """Number the training images' groups, and drop from each later split what an earlier one has. Also the warnings.

    Each split is compared with the earlier ones alone, so that the test images never alter the others.
    """
    given = {"training": parts.train, "validation": parts.valid, "test": parts.test}
    if scope in ("in train", "nowhere"):
        given = {"training": parts.train}
    splits = {name: split for name, split in given.items() if split is not None}
    if near := scope in ("everywhere", "in train"):
        count = sum(map(len, splits.values()))
        memory.require(count * BYTES_PER_IMAGE, f"Looking for copies among {count:,} images", "Use fewer images.")
    seen: dict[str, ImageSplit] = {}
    kept: dict[str, ImageSplit] = {}
    warnings = []
    for name, split in splits.items():
        seen[name] = _with_thumbnails(split) if near else split
        copies, groups = _relatives(list(seen.values()), near)
        own, start = groups[-len(split) :], len(groups) - len(split)
        leaked = own < start
        reason = "a copy of one in an earlier split" + ("" if split.groups is None else ", or of the same group")
        if leaked.all():
            raise InputError(f"Every {name} image is {reason}, so its score would mean nothing. Remove that split.")
        if leaked.any():
            names = listing([_name(name, split, place) for place in np.flatnonzero(leaked).tolist()], 3)
            action = "Left out" if drop else "The score includes"
            warnings.append(f"{action} {leaked.sum():,} of {len(split):,} {name} images, each {reason}: {names}.")
        kept[name] = replace(split, groups=own, files=None, thumbnails=None).subset(np.flatnonzero(~(leaked & drop)))
    if scope == "everywhere" and (twice := list(_under_two_labels(seen, copies, parts))):
        count, lines = len(twice), listing(twice, 5, "; ")
        warnings.append(f"{count:,} picture{' has' if count == 1 else 's have'} more than one label: {lines}.")
    valid, test = kept.get("validation", parts.valid), kept.get("test", parts.test)
    return parts._replace(train=kept["training"], valid=valid, test=test), warnings


def _with_thumbnails(split: ImageSplit) -> ImageSplit:
    if split.thumbnails is not None:
        return split
    batches = (split.pixels.read(split.rows[piece], CPU, None) for piece in pieces(len(split), split.pixels.shape))
    return replace(split, thumbnails=np.concatenate([thumbnails(batch.numpy()) for batch in batches]))


def _relatives(splits: list[ImageSplit], near: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each image of the splits in turn: the first of its copies, and the first that it has to stay with."""

    def column(name: str) -> np.ndarray:
        found = [getattr(split, name) for split in splits]
        blanks = (np.full(len(split), "", object) for split in splits)
        return np.concatenate([blank if own is None else own for own, blank in zip(found, blanks, strict=True)])

    equal = first_alike(column("keys"))
    places = np.arange(len(equal))
    if not near:
        return equal, equal
    distinct, records = np.flatnonzero(equal == places), column("thumbnails")
    light = records["light"].reshape(len(places), -1)
    featureless, records = light.min(1) == light.max(1), records[distinct]
    del light
    labels = column("labels")[distinct]
    classes = labels if labels.ndim == 1 else np.zeros(len(labels), np.int64)
    alike = _without_whole_classes(near_copies(records), classes)
    links = np.hstack([np.stack([places, equal]), distinct[alike], _pairs(column("files"))])
    groups = _pairs(column("groups"))
    # Every scan has black slices and every video black frames, which must not tie all groups into one.
    binding = links[:, ~featureless[links[0]]] if groups.size else links
    return joined(len(places), links), joined(len(places), binding, groups)


def _without_whole_classes(pairs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where most of a small class is alike, as under a fixed camera, that is what the class looks like."""
    cluster, sizes = joined(len(labels), pairs), np.bincount(labels)
    _, member, counts = np.unique(cluster * len(sizes) + labels, return_inverse=True, return_counts=True)
    typical = (counts[member] > 2) & (2 * counts[member] > sizes[labels])
    return pairs[:, ~np.isin(cluster[pairs[0]], cluster[typical])]


def _pairs(names: np.ndarray) -> np.ndarray:
    """Each position that has a name, and the first with that name."""
    first: dict[object, int] = {}
    pairs = [(place, first.setdefault(name, place)) for place, name in enumerate(names.tolist()) if name != ""]
    return np.array(pairs, np.int64).reshape(-1, 2).T


def _under_two_labels(splits: dict[str, ImageSplit], copies: np.ndarray, parts: Parts) -> Iterator[str]:
    labels = np.concatenate([split.labels for split in splits.values()])
    starts = np.cumsum([0, *map(len, splits.values())])
    differing = np.flatnonzero((labels != labels[copies]).reshape(len(labels), -1).any(1))

    def described(position: int) -> str:
        part = int(np.searchsorted(starts, position, "right")) - 1
        title, split = list(splits.items())[part]
        return f"{_name(title, split, position - starts[part])} ({_label_text(labels[position], parts)})"

    for position in differing[np.unique(copies[differing], return_index=True)[1]]:
        yield f"{described(copies[position])} and {described(position)}"


def _label_text(label: np.ndarray, parts: Parts) -> str:
    if parts.kind == "single_label":
        return parts.classes[int(label)]
    if parts.kind == "multi_label":
        return listing([parts.classes[output] for output in np.flatnonzero(label)]) or "no label"
    return listing([f"{number:g}" for number in label])


def _name(title: str, split: ImageSplit, place: int) -> str:
    return (split.files is not None and split.files[place]) or f"{title} image {split.rows[place]}"
