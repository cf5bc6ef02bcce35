"""Finding and decoding image files, the same way for training and for prediction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from lnas.core.errors import InputError

Size = tuple[int, int]
"""(height, width)"""
Box = tuple[float, float, float, float]
"""(left, top, right, bottom) in pixels"""

# Pillow cannot decode the last two. They are listed so that a phone's photos are refused by name, not left out.
EXTENSIONS = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
    | {".tga", ".tif", ".tiff", ".webp", ".heic", ".heif"}
)
_SYSTEM = frozenset({"__macosx", "__pycache__", "$recycle.bin", "@eadir", "system volume information", "lost+found"})


def hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM


def find_images(folder: Path | str) -> list[Path]:
    """The image files at any depth, sorted, without hidden and system files. Links are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error

    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not hidden(name))
        paths = (Path(parent, name) for name in sorted(names) if not hidden(name))
        found += (path for path in paths if path.suffix.lower() in EXTENSIONS)
    return found


@contextmanager
def opened(path: Path | str) -> Iterator[Image.Image]:
    """The image with only its header read. A failure to decode it names the file."""
    try:
        with Image.open(path) as image:
            yield image
    except Exception as error:  # Pillow's decoders and its EXIF parser raise a dozen unrelated types.
        raise InputError(f"{path} cannot be read as an image ({error}).") from error


def read_image(path: Path | str, channels: int, size: Size, centre_crop: float | None = None) -> np.ndarray:
    """A file as evaluation sees it: uint8, shaped (channels, height, width).

    The whole picture is scaled to `size`, or with `centre_crop` the central square of that share of its shorter side.
    """
    with opened(path) as image:
        # JPEG can decode at up to an eighth of its size, which spares most of a large photo's time and memory.
        image.draft(None, (2 * max(size),) * 2)
        ImageOps.exif_transpose(image, in_place=True)
        box = None
        if centre_crop is not None:
            half, x, y = centre_crop * min(image.size) / 2, image.width / 2, image.height / 2
            box = (x - half, y - half, x + half, y + half)
        return to_array(image, channels, size, box)


def to_array(image: Image.Image, channels: int, size: Size, box: Box | None = None) -> np.ndarray:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips at 255, which turns a 16-bit image white.
        values = np.asarray(image, np.float32) * (255 if image.mode == "F" else 1 / 257)
        if image.mode == "F" and not 0 <= values.min() <= values.max() <= 255:
            raise ValueError("floating-point pixels must lie from 0 to 1")
        image = Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
    elif image.has_transparency_data:
        # Mid-grey shows both black and white drawings on a transparent ground.
        image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB").resize(size[::-1], Image.Resampling.BILINEAR, box)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()
