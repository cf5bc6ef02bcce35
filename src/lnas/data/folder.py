"""A user's own images, in one folder for each class."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from lnas.core.errors import InputError
from lnas.core.settings import Natural, checked
from lnas.data.base import Location, existing
from lnas.data.files import opened, read_image
from lnas.data.images import BatchSize, ImageData, ImageSplit, Parts, Shift, Side, with_test, without_leaks
from lnas.data.layout import Listing, read_layout
from lnas.data.npz import read_npz
from lnas.data.pixels import Files, Memory, content_keys, in_threads
from lnas.data.stratify import listing

SMALLEST_SIDE, LARGEST_SIDE = 8, 64
"""Bounds on the inferred size. A search costs in proportion to the square of the side."""
_CHUNK = 256


class Folder(ImageData):
    @checked
    def __init__(
        self,
        path: Location = None,
        batch_size: BatchSize = 64,
        image_size: Side | None = None,
        seed: Natural = 0,
        flip: bool = False,
        shift: Shift = 0.125,
        memory_mb: Natural = 1024,
    ) -> None:
        super().__init__(batch_size, image_size, seed, flip, shift)
        self.path = path
        self.memory_mb = memory_mb

    def load(self) -> Parts:
        path = existing(self.path, "a folder that holds one folder of images for each class, or an .npz file")
        if path.is_file():
            if path.suffix.lower() != ".npz":
                raise InputError(f"data.path={path} is neither a folder nor an .npz file. Unpack an archive first.")
            return read_npz(path, self.image_size, self.seed, LARGEST_SIDE)
        classes, listings = read_layout(path)
        channels, side = _infer(listings["train"].paths)
        side = self.image_size or side
        count = sum(len(files.paths) for files in listings.values())
        keep = count * channels * side**2 <= self.memory_mb * 2**20
        faults: list[str] = []
        splits = {name: _scan(files, channels, side, keep, faults) for name, files in listings.items()}
        if faults:
            lines = listing(sorted(faults), 20, "\n  ")
            raise InputError(f"Remove or replace {len(faults):,} of the {count:,} images:\n  {lines}")
        return with_test(without_leaks(Parts(classes, **splits)), self.seed)


def _infer(paths: Sequence[str]) -> tuple[int, int]:
    """From the headers alone: one channel if all files are grey, and the median side."""
    channels, sides = 1, []
    for path in paths:
        try:
            with opened(path) as image:
                channels = channels if Image.getmodebase(image.mode) == "L" else 3
                sides.append((image.width * image.height) ** 0.5)
        except InputError:  # The scan names it together with all the others.
            continue
    return channels, int(np.clip(round(float(np.median(sides or [0]))), SMALLEST_SIDE, LARGEST_SIDE))


def _scan(files: Listing, channels: int, side: int, keep: bool, faults: list[str]) -> ImageSplit:
    """Decode every file once, which finds the corrupt ones and the copies. The pixels stay only if `keep`."""

    def decode(path: str) -> np.ndarray:
        try:
            return read_image(path, channels, (side, side))
        except InputError as error:
            faults.append(str(error))
            return np.zeros((channels, side, side), np.uint8)

    count = len(files.paths)
    images = np.empty((count if keep else 0, channels, side, side), np.uint8)
    keys = np.empty(count, np.uint64)
    for start in range(0, count, _CHUNK):
        chunk = in_threads(decode, files.paths[start : start + _CHUNK])
        keys[start : start + _CHUNK] = content_keys(chunk)
        if keep:
            images[start : start + _CHUNK] = chunk
    pixels = Memory(images) if keep else Files(files.paths, channels, (side, side))
    return ImageSplit(pixels, np.arange(count), files.labels, keys)
