"""Where the pixels of an image data set are kept: in one array, or in their files."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lnas.core import memory
from lnas.data.base import send
from lnas.data.files import THREADS
from lnas.data.preprocessing import Preprocessing

_PIECE = 2**22


class Pixels(Protocol):
    shape: tuple[int, ...]
    """(channels, height, width)"""
    streaming: bool

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        """A batch, uint8 or else ready for the network. `rng` serves augmentation that has to precede resizing."""


class Memory:
    """A uint8 array shaped (N, C, H, W), copied to each device once."""

    streaming = False

    def __init__(self, images: np.ndarray) -> None:
        self.shape: tuple[int, ...] = images.shape[1:]
        self._images = torch.from_numpy(np.ascontiguousarray(images))
        self._copies: dict[torch.device, Tensor] = {}

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        if device not in self._copies:
            self._copies[device] = self._images.to(device)
        return self._copies[device].index_select(0, send(rows, device))


class Files:
    """Image files, decoded anew for each batch."""

    streaming = True

    def __init__(self, paths: Sequence[str], preprocessing: Preprocessing) -> None:
        self.paths = paths
        self.preprocessing = preprocessing
        self.shape: tuple[int, ...] = preprocessing.shape

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        images = in_threads(lambda row: self.preprocessing.read(self.paths[row]), rows)
        return send(np.stack(images), device)


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Pillow releases the interpreter's lock while it decodes and resizes, so threads do run in parallel."""
    with ThreadPoolExecutor(min(THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


def content_keys(items: Iterable[np.ndarray | bytes]) -> np.ndarray:
    """A 64-bit hash of each item."""
    hashes = (hashlib.sha256(item if isinstance(item, bytes) else item.tobytes()).digest()[:8] for item in items)
    return np.frombuffer(b"".join(hashes), "<u8")


def pieces(count: int, shape: Sequence[int]) -> list[slice]:
    """Of `count` images, so that each piece takes some tens of megabytes even as floats."""
    step = min(1024, max(1, _PIECE // math.prod(shape)))
    return [slice(start, min(count, start + step)) for start in range(0, count, step)]


def require_room(count: int, shape: Sequence[int]) -> None:
    what = f"{count:,} images of {' × '.join(map(str, shape))}"
    memory.require(count * math.prod(shape), what, "Set a smaller data.image_size, or stream files with data=folder.")


def planar(parts: Iterable[np.ndarray], count: int, preprocessing: Preprocessing) -> np.ndarray:
    """`count` uint8 images, from parts shaped (n, H, W, B) to (N, C, H, W), exactly as files would be."""
    channels, height, width = preprocessing.shape
    require_room(count, preprocessing.shape)
    result, start = np.empty((count, *preprocessing.shape), np.uint8), 0
    for part in parts:
        fits = part.shape[1:] == (height, width, channels)
        result[start : start + len(part)] = np.moveaxis(part, 3, 1) if fits else [*map(preprocessing.from_bytes, part)]
        start += len(part)
    return result
