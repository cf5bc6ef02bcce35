"""ImageNet, streamed from the class folders in train/ and val/. Its validation images are the test split."""

import math
import os
from dataclasses import KW_ONLY
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lnas.core.errors import InputError
from lnas.data.base import Location, configurable, existing, send
from lnas.data.depth import Depth
from lnas.data.files import Box, is_deep, opened, upright
from lnas.data.images import BuiltInImages, Shift, Side
from lnas.data.layout import Listing, read_layout
from lnas.data.pixels import Files, content_keys, in_threads
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit, Parts, sides

CENTRE_CROP = 224 / 256


@configurable
class ImageNet(BuiltInImages):
    copies = "nowhere"  # It would take decoding 140 GB.

    path: Location = None
    _: KW_ONLY
    image_size: Side | None = None
    flip: bool = True
    shift: Shift = 0.0

    def load(self) -> Parts:
        root = existing(self.path, "the folder that holds ImageNet's train/ and val/")
        classes, listings, warnings, _ = read_layout(root, levels=(1,))
        self.warn(*warnings)
        if "valid" not in listings:
            raise InputError(
                f"{root} needs train/ and val/, each with one folder for each class. "
                "ImageNet's validation archive is flat: sort its images into class folders first."
            )
        preprocessing = Preprocessing(shape=(3, *sides(self.image_size or 224)), centre_crop=CENTRE_CROP)
        train, test = (self._streamed(root, listings[name], preprocessing) for name in ("train", "valid"))
        return Parts(classes, train, test=test, preprocessing=preprocessing)

    def normalisation(self, train: ImageSplit) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The customary values, which spare decoding any image before training."""
        return (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    def _streamed(self, root: Path, files: Listing, preprocessing: Preprocessing) -> ImageSplit:
        def identity(name: str) -> bytes:
            """Name and length stand in for the content, of which there is about 140 GB."""
            path = Path(name)
            if not path.exists() or not (length := path.stat().st_size):
                raise InputError(f"{path} is empty or a broken link. Remove or replace it.")
            return os.fsencode(f"{path.relative_to(root).as_posix()} {length}")

        pixels = _Crops(files.paths, preprocessing)
        return ImageSplit(pixels, np.arange(len(files.paths)), files.labels, content_keys(map(identity, files.paths)))


class _Crops(Files):
    def read(self, rows: np.ndarray, device: torch.device, rng: np.random.Generator | None) -> Tensor:
        # One seed for each image, so that the order in which threads finish does not matter.
        seeds = [None] * len(rows) if rng is None else rng.integers(2**63, size=len(rows)).tolist()
        return send(np.stack(in_threads(lambda job: self._crop(*job), zip(rows, seeds, strict=True))), device)

    def _crop(self, row: int, seed: int | None) -> np.ndarray:
        if seed is None:
            return self.preprocessing.read(self.paths[row])
        with opened(self.paths[row]) as image:
            picture = upright(image)
            if is_deep(picture):
                picture = Image.fromarray(Depth().to_bytes(np.asarray(picture)))
            return self.preprocessing.from_picture(picture, random_box(*picture.size, np.random.default_rng(seed)))


def random_box(width: int, height: int, rng: np.random.Generator) -> Box:
    """Inception's crop: 8 to 100 % of the area, at an aspect ratio from 3:4 to 4:3.

    torchvision's RandomResizedCrop draws from the global generator, which the decoding threads would share.
    """
    for _ in range(10):
        area, ratio = width * height * rng.uniform(0.08, 1), (4 / 3) ** rng.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = int(rng.integers(width - across + 1)), int(rng.integers(height - down + 1))
            return left, top, left + across, top + down
    side = min(width, height)
    return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2
