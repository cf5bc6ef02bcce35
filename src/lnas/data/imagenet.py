"""ImageNet, streamed from the class folders in train/ and val/. Its validation images are the test split."""

import math
import os
from pathlib import Path

import numpy as np
import torch
from PIL import ImageOps
from torch import Tensor

from lnas.core.errors import InputError
from lnas.core.settings import Natural, checked
from lnas.data.base import Location, existing, send
from lnas.data.files import Box, opened, read_image, to_array
from lnas.data.images import BatchSize, ImageData, ImageSplit, Parts, Shift, Side
from lnas.data.layout import Listing, read_layout
from lnas.data.pixels import Files, content_keys, in_threads

CENTRE_CROP = 224 / 256


class ImageNet(ImageData):
    centre_crop = CENTRE_CROP

    @checked
    def __init__(
        self,
        path: Location = None,
        batch_size: BatchSize = 64,
        image_size: Side | None = None,
        seed: Natural = 0,
        flip: bool = True,
        shift: Shift = 0.0,
    ) -> None:
        super().__init__(batch_size, image_size, seed, flip, shift)
        self.path = path

    def load(self) -> Parts:
        root = existing(self.path, "the folder that holds ImageNet's train/ and val/")
        classes, listings = read_layout(root)
        if "valid" not in listings:
            raise InputError(
                f"{root} needs train/ and val/, each with one folder for each class. "
                "ImageNet's validation archive is flat: sort its images into class folders first."
            )
        return Parts(classes, self._split(root, listings["train"]), test=self._split(root, listings["valid"]))

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The customary values, which spare decoding any image before training."""
        return (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    def _split(self, root: Path, files: Listing) -> ImageSplit:
        def identity(name: str) -> bytes:
            """Name and length stand in for the content, of which there is about 140 GB."""
            path = Path(name)
            if not path.exists() or not (length := path.stat().st_size):
                raise InputError(f"{path} is empty or a broken link. Remove or replace it.")
            return os.fsencode(f"{path.relative_to(root).as_posix()} {length}")

        pixels = _Crops(files.paths, 3, (self.image_size or 224,) * 2)
        return ImageSplit(pixels, np.arange(len(files.paths)), files.labels, content_keys(map(identity, files.paths)))


class _Crops(Files):
    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        # One seed for each image, so that the order in which threads finish does not matter.
        seeds = [None] * len(rows) if rng is None else rng.integers(2**63, size=len(rows)).tolist()
        return send(np.stack(in_threads(lambda job: self._crop(*job), zip(rows, seeds, strict=True))), device)

    def _crop(self, row: int, seed: int | None) -> np.ndarray:
        if seed is None:
            return read_image(self.paths[row], self.channels, self.size, CENTRE_CROP)
        with opened(self.paths[row]) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return to_array(image, self.channels, self.size, random_box(*image.size, np.random.default_rng(seed)))


def random_box(width: int, height: int, rng: np.random.Generator) -> Box:
    """Inception's crop: 8 to 100 % of the area, at an aspect ratio from 3:4 to 4:3."""
    for _ in range(10):
        area, ratio = width * height * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    side = min(width, height)
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
