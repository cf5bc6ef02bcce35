"""Finding the re-encoded and resized copies among images, in time n log n.

No fixed distance tells a copy from a look-alike: two handwritten ones differ less than a photo and its JPEG. Two images
are therefore copies if they differ little beside their own contrast, and much less than either differs from the images
that resemble it. The blur and the slight shift that resizing leaves do not count as a difference.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

NEIGHBOURS, LOOK_ALIKES = 16, 3
"""The last few of an image's nearest stand for its look-alikes, so a picture may come in 14 versions."""
CONTRAST_SHARE, LOOK_ALIKE_SHARE = 0.3, 0.25
"""A copy's largest difference, as a share of its contrast and of its difference from those look-alikes."""
_FINE, _COARSE, _COLOUR = 16, 8, 2
_TREES, _LEAF, _PIECE = 8, 128, 4096


def thumbnails(images: np.ndarray) -> np.ndarray:
    """A record for each image of (N, C, H, W): its brightness in about 256 cells, and each band's tint in four."""
    bands = images.shape[1]
    cells = _pool(images, _FINE)
    # JPEG keeps this mix of red, green and blue sharp, and blurs the rest.
    weights = (0.299, 0.587, 0.114) if bands == 3 else (1 / bands,) * bands
    light = np.sum([weight * cells[:, band] for band, weight in enumerate(weights)], 0)
    tint = _pool(cells - light[:, None], _COLOUR).reshape(len(images), -1)
    records = np.empty(len(images), [("light", np.float32, light.shape[1:]), ("tint", np.float32, tint.shape[1:])])
    records["light"], records["tint"] = light, tint
    return records


def near_copies(records: np.ndarray) -> np.ndarray:
    """The pairs of positions, shaped (2, pairs), among the `thumbnails` of images that are not exactly equal."""
    if len(records) < 3:
        return np.empty((2, 0), np.int64)
    near, distances = _neighbours(_outlines(records))
    # Most images have no neighbour that stands out, and need no closer look.
    first, place = np.nonzero(distances < 0.6 * distances[:, -1:])
    second = near[first, place]
    suspects = np.union1d(first, second)
    usual = np.zeros(len(records))
    look_alikes = near[suspects, -max(1, LOOK_ALIKES * near.shape[1] // NEIGHBOURS) :]
    usual[suspects] = np.min([_compare(records, suspects, others)[0] for others in look_alikes.T], 0)
    difference, contrast = _compare(records, first, second)
    limit = np.minimum(CONTRAST_SHARE * contrast, LOOK_ALIKE_SHARE * np.minimum(usual[first], usual[second]))
    return np.stack([first, second])[:, difference < limit]


def first_alike(values: np.ndarray) -> np.ndarray:
    """For each value, the position where it first occurs."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return first[inverse]


def joined(count: int, *pairs: np.ndarray) -> np.ndarray:
    """For each position, the first that a chain of the `pairs` leads to."""
    first, second = np.concatenate(pairs, axis=1)
    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return first_alike(connected_components(graph, directed=False)[1])


def _pool(images: np.ndarray, side: int) -> np.ndarray:
    """The means of about side² cells, which are as square as the last two axes allow."""
    height, width = images.shape[-2:]
    rows = int(np.clip(round(side * (height / width) ** 0.5), 1, min(height, side**2)))
    counts = rows, int(np.clip(side**2 // rows, 1, width))
    for axis, count in zip((-2, -1), counts, strict=True):
        length = images.shape[axis]
        cell = np.arange(length) * count // length
        members = (cell[:, None] == np.arange(count)).astype(np.float32)
        if count < length:
            images = members.T @ images if axis == -2 else images @ members
            images /= members.sum(0)[:, None] if axis == -2 else members.sum(0)
    return images.astype(np.float32, copy=False)


def _outlines(records: np.ndarray) -> np.ndarray:
    """Short vectors of small whole numbers, whose products are exact: every machine then finds the same neighbours."""
    pieces = []
    for start in range(0, len(records), _PIECE):
        piece = records[start : start + _PIECE]
        pieces.append(np.hstack([_pool(piece["light"], _COARSE).reshape(len(piece), -1), piece["tint"]]))
    points = np.concatenate(pieces)
    points -= points.min(0)
    points *= (2**23 / points.shape[1]) ** 0.5 / (points.max() or 1)
    return np.floor(points, out=points)


def _neighbours(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest others and their squared distances, nearest first, from a forest of random projections."""
    count, rng = len(points), np.random.default_rng(0)
    wanted = min(NEIGHBOURS, count - 1)
    # A distance and a position in one number sort together, and leave no ties.
    best = np.full((count, wanted), unknown := np.iinfo(np.int64).max)
    for _ in range(_TREES if count > _LEAF else 1):
        pending = [np.arange(count)]
        while pending:
            members = pending.pop()
            block = points[members]
            if len(members) > _LEAF:
                one, other = block[rng.integers(len(block), size=2)]
                order = members[np.argsort(block @ (one - other), kind="stable")]
                pending += [order[: len(order) // 2], order[len(order) // 2 :]]
                continue
            products = (block @ block.T).astype(np.int64)
            lengths = products.diagonal()
            found = (lengths[:, None] + lengths - 2 * products) * count + members
            np.fill_diagonal(found, unknown)
            found = np.sort(np.hstack([best[members], found]))[:, : 2 * wanted]
            found[:, 1:][found[:, 1:] == found[:, :-1]] = unknown
            best[members] = np.sort(found)[:, :wanted]
    return best % count, best // count


def _compare(records: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Each pair's root-mean-square difference after the best blur and shift, and its contrast."""
    result = np.empty((2, len(first)))
    for start in range(0, len(first), _PIECE):
        one, other = records[first[start : start + _PIECE]], records[second[start : start + _PIECE]]
        mean = (one["light"].astype(np.float64) + other["light"]) / 2
        padded = np.pad(mean, ((0, 0), (1, 1), (1, 1)), "edge")
        up, down, left, right = padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]
        corners = padded[:, :-2, :-2] + padded[:, :-2, 2:] + padded[:, 2:, :-2] + padded[:, 2:, 2:]
        effects = [up + down + left + right - 4 * mean, corners - 4 * mean, down - up, right - left]
        basis = np.stack(effects, 1).reshape(len(mean), len(effects), -1)
        rest = (one["light"] - other["light"]).reshape(len(mean), -1, 1)
        amounts = np.linalg.pinv(basis @ basis.transpose(0, 2, 1), hermitian=True) @ (basis @ rest)
        rest = rest - basis.transpose(0, 2, 1) @ amounts.clip(-0.25, 0.25)
        tint = np.square(one["tint"] - other["tint"]).mean(1)
        result[:, start : start + _PIECE] = np.sqrt(np.square(rest).mean((1, 2)) + tint), mean.std((1, 2))
    return result
