"""The preprocessing that suits a folder's training files: their size, bands and range."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from lnas.core.errors import InputError
from lnas.data.depth import Depth
from lnas.data.files import is_deep, is_deep_colour, opened, orientation, read_bands, reading, values_of
from lnas.data.preprocessing import Preprocessing

SMALLEST_SIDE, LARGEST_SIDE = 8, 64
"""Bounds on the inferred size, as the side of a square of that area. A search costs in proportion to the area."""
ELONGATED = 1.6
"""Photos in mixed formats become squares, unless their median format is longer than this."""
_ALPHA_SAMPLE = 32


class _Header(NamedTuple):
    path: str
    height: int
    width: int
    bands: int
    """Without alpha."""
    alpha: bool
    deep: bool


def survey(
    paths: Sequence[str], size: tuple[int, int] | None, channels: int | None, legacy: bool, largest: int
) -> Preprocessing:
    """Files that cannot be read are passed over: the scan names them all together."""
    headers = []
    for path in paths:
        with suppress(InputError):
            headers.append(_header(path, channels, legacy))
    if not headers:
        return Preprocessing(shape=(1, SMALLEST_SIDE, SMALLEST_SIDE), depth=Depth())
    channels = channels or _channels(headers, legacy)
    shape = (channels, *(size or usual_size([(header.height, header.width) for header in headers], legacy, largest)))
    if legacy:
        return Preprocessing(shape=shape)
    deep = [header for header in headers if header.deep]
    by_band = all(header.bands + header.alpha == channels for header in deep)
    numbers = (values if by_band else values[..., None] for values in _numbers(deep, channels))
    return Preprocessing(shape=shape, depth=Depth.of(numbers, len(deep), beside_pictures=len(deep) < len(headers)))


def within(height: float, width: float, smallest: int, largest: int) -> tuple[int, int]:
    """The same shape, with an area between those of two squares."""
    side = (height * width) ** 0.5
    scale = min(max(side, smallest), largest) / side
    return max(1, round(height * scale)), max(1, round(width * scale))


def _header(path: str, channels: int | None, legacy: bool) -> _Header:
    with reading(path):
        values = None if legacy else read_bands(path, channels)
    if values is not None:
        height, width, bands = values.shape
        return _Header(path, height, width, bands, alpha=False, deep=values.dtype != np.uint8)
    with opened(path) as image:
        # Without a tag in its header, asking a PNG for its orientation would decode it.
        width, height = image.size[::-1] if "exif" in image.info and orientation(image) > 4 else image.size
        bands = 1 if Image.getmodebase(image.mode) == "L" else 3
        return _Header(
            path, height, width, bands, image.mode in ("LA", "RGBA"), is_deep(image) or is_deep_colour(image)
        )


def _channels(headers: list[_Header], legacy: bool) -> int:
    counts = Counter(header.bands for header in headers)
    if not counts.keys() <= {1, 3}:
        return counts.most_common(1)[0][0]
    is_band = not legacy and len(counts) == 1 and all(header.alpha for header in headers) and _alpha_is_band(headers)
    return max(counts) + is_band


def _alpha_is_band(headers: list[_Header]) -> bool:
    """Transparency is whole or absent nearly everywhere. A measurement, such as infrared or depth, lies between."""
    sample = headers[:: -(-len(headers) // _ALPHA_SAMPLE)]
    alphas = (values[..., -1] for values in _numbers(sample, None))
    shares = [np.mean((alpha > 0) & (alpha < np.iinfo(alpha.dtype).max)) for alpha in alphas]
    return bool(shares) and bool(np.mean(shares) > 0.5)


def usual_size(sizes: Sequence[tuple[int, int]], legacy: bool = False, largest: int = LARGEST_SIDE) -> tuple[int, int]:
    """(height, width) for training, from the same of each picture."""
    heights, widths = np.array(sizes, float).T
    side, formats = float(np.median((heights * widths) ** 0.5)), np.log(heights / widths)
    usual = float(np.median(formats))
    shared = np.mean(np.abs(formats - usual) < 0.05) >= 0.9
    stretch = np.exp(usual / 2) if not legacy and (shared or abs(usual) > np.log(ELONGATED)) else 1
    return within(side * stretch, side / stretch, SMALLEST_SIDE, largest)


def _numbers(headers: list[_Header], channels: int | None) -> Iterator[np.ndarray]:
    for header in headers:
        with suppress(InputError), reading(header.path):
            if (values := read_bands(header.path, channels)) is None:
                with Image.open(header.path) as image:
                    values = values_of(image)
            if np.isfinite(values).all():
                yield values
