"""Where the pixels of an image data set are kept: in one array, or in their files."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lnas.data.base import send
from lnas.data.files import Size, read_image, to_array

T = TypeVar("T")
R = TypeVar("R")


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

    def __init__(self, paths: Sequence[str], channels: int, size: Size) -> None:
        self.paths = paths
        self.channels = channels
        self.size = size
        self.shape: tuple[int, ...] = (channels, *size)

    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        images = in_threads(lambda row: read_image(self.paths[row], self.channels, self.size), rows)
        return send(np.stack(images), device)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Pillow releases the interpreter's lock while it decodes and resizes, so threads do run in parallel."""
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


def content_keys(items: Iterable[np.ndarray | bytes]) -> np.ndarray:
    """A 64-bit hash of each item."""
    hashes = (hashlib.sha256(item if isinstance(item, bytes) else item.tobytes()).digest()[:8] for item in items)
    return np.frombuffer(b"".join(hashes), "<u8")


def planar(images: np.ndarray, side: int | None) -> np.ndarray:
    """uint8 (N, H, W, C) as (N, C, H, W), resized and rid of transparency exactly as a file would be."""
    count, height, width, channels = images.shape
    size = (side, side) if side else (height, width)
    if size == (height, width) and channels != 4:
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    result = np.empty((count, min(channels, 3), *size), np.uint8)
    for target, image in zip(result, images, strict=True):
        target[:] = to_array(Image.fromarray(image[..., 0] if channels == 1 else image), len(target), size)
    return result
