"""Finding and decoding image files."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image

from lnas.core import memory
from lnas.core.errors import InputError

Box = tuple[float, float, float, float]
"""(left, top, right, bottom) in pixels"""

# Pillow cannot decode the last two. They are listed so that a phone's photos are refused by name, not left out.
PICTURES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm", ".ppm"}
    | {".tga", ".tif", ".tiff", ".webp", ".heic", ".heif"}
)
ARRAYS = frozenset({".npy"})
_SYSTEM = frozenset({"__macosx", "__pycache__", "$recycle.bin", "@eadir", "system volume information", "lost+found"})
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
THREADS = 16
"""The most files that are decoded side by side."""
_ONE_AT_A_TIME = threading.Lock()


def hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM


def printable(name: str) -> str:
    """With an escape for each byte of a file's name that is not UTF-8, which JSON and HTML cannot hold."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def find_images(folder: Path | str, kinds: frozenset[str] = PICTURES) -> list[Path]:
    """The image files at any depth, sorted, without hidden and system files."""
    return list(_walk(folder, kinds))


def kinds_in(folder: Path) -> frozenset[str]:
    """Arrays count only where there are no pictures: beside those, they are masks or features."""
    return PICTURES if any(_walk(folder, PICTURES)) else ARRAYS


def _walk(folder: Path | str, kinds: frozenset[str]) -> Iterator[Path]:
    """Links are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"The folder {error.filename} cannot be read: {error.strerror}.") from error

    seen = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not hidden(name))
        paths = (Path(parent, name) for name in sorted(names) if not hidden(name))
        yield from (path for path in paths if path.suffix.lower() in kinds)


def is_array(path: Path | str) -> bool:
    return str(path).lower().endswith(tuple(ARRAYS))


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """A failure names the file."""
    try:
        yield
    except Exception as error:  # Pillow's decoders raise a dozen unrelated types.
        reason = "it does not fit in memory" if isinstance(error, MemoryError) else error
        raise InputError(printable(f"{path} cannot be read as an image ({reason}).")) from error


@contextmanager
def room_for(image: Image.Image) -> Iterator[None]:
    """Around decoding it. A picture so large that the threads could not each hold one waits for its turn."""
    size = 8 * image.width * image.height  # Pillow's pixels, and a converted copy.
    if size < 2**24 or 4 * THREADS * size < memory.available():
        yield
        return
    with _ONE_AT_A_TIME:
        memory.require(size, "its pixels", "Scale it down, or cut it into tiles")
        yield


@contextmanager
def opened(path: Path | str) -> Iterator[Image.Image]:
    """The image with only its header read."""
    with reading(path), Image.open(path) as image:
        yield image


def orientation(image: Image.Image) -> int:
    """EXIF's number from 1 to 8. Other tags are not looked at, and damaged ones do not cost the pixels."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # As many types as above.
        return 1
    return value if value in _TURNS else 1  # type: ignore[return-value]


def upright(image: Image.Image) -> Image.Image:
    image.load()  # Pillow turns a TIFF as it loads it, and then drops the tag.
    turn = _TURNS.get(orientation(image))
    return image if turn is None else image.transpose(turn)


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey, with more than 8 bits."""
    return image.mode.startswith("I") or image.mode == "F"


def is_deep_colour(image: Image.Image) -> bool:
    """Whether it is a colour PNG of 16 bits that has not been decoded yet."""
    return image.format == "PNG" and any(tile[3] in ("RGB;16B", "RGBA;16B") for tile in getattr(image, "tile", ()))


def values_of(image: Image.Image) -> np.ndarray:
    """The numbers in the file, upright and shaped (H, W, B)."""
    if not is_deep_colour(image):
        return np.atleast_3d(np.asarray(upright(image)))
    # Pillow keeps the high byte of each number. Told that the bytes come the other way round, it keeps the low one.
    with Image.open(image.filename) as low:  # type: ignore[attr-defined]
        low.tile = [tile._replace(args=f"{image.mode};16L") for tile in low.tile]
        return np.asarray(upright(image)).astype(np.uint16) << 8 | np.asarray(upright(low))


def as_picture(values: np.ndarray) -> Image.Image:
    """From (H, W, B)."""
    if values.shape[2] > 4:
        raise ValueError(f"it has {values.shape[2]} bands, and a picture has at most 4")
    return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)


def _with_plain_bands(image: Image.Image) -> Image.Image:
    """Without a palette or another colour space."""
    if image.mode in ("L", "LA", "RGB", "RGBA"):
        return image
    return upright(image).convert("RGBA" if image.has_transparency_data else "RGB")


def plain_values(image: Image.Image) -> np.ndarray:
    """The numbers that a picture shows, shaped (H, W, B)."""
    return values_of(image if is_deep(image) else _with_plain_bands(image))


def read_bands(path: Path | str, bands: int | None = None) -> np.ndarray | None:
    """(H, W, B) of an .npy file, or of a TIFF with more than Pillow reads. None for any other file."""
    if is_array(path):
        values = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    elif str(path).lower().endswith((".tif", ".tiff")):
        return _read_tiff(path, bands)
    else:
        return None
    return _as_image(values, bands)


def _read_tiff(path: Path | str, bands: int | None) -> np.ndarray | None:
    try:
        file = tifffile.TiffFile(path)
    except tifffile.TiffFileError:  # Another format under this name, which Pillow knows by its content.
        return None
    with file:
        series, page = file.series[0], file.pages.first
        count, bits = series.size // (page.imagelength * page.imagewidth), page.bitspersample
        coded = page.compression in (tifffile.COMPRESSION.LZW, tifffile.COMPRESSION.JPEG)
        if page.photometric == tifffile.PHOTOMETRIC.RGB:
            suits_pillow = page.samplesperpixel == 3 + any(page.extrasamples) and (bits == 8 or coded)
        elif page.photometric == tifffile.PHOTOMETRIC.MINISBLACK:
            one_band = count == 1 or (bands == 1 and page.samplesperpixel == 1)
            suits_pillow = (one_band and bits < 64) or (count == 2 and any(page.extrasamples))
        else:
            suits_pillow = True
        if suits_pillow:
            return None
        memory.require(series.nbytes + 8 * series.size, "its numbers", "Cut it into tiles")
        values = series.asarray()
        if series.axes in ("YXS", "SYX"):
            values = np.moveaxis(values, series.axes.index("S"), -1)
        values = _as_image(values, page.samplesperpixel if series.axes in ("YXS", "SYX") else bands)
        turn = _TURNS.get(page.tags.valueof("Orientation", 1))
    if turn is None:
        return values
    places = Image.fromarray(np.arange(values[..., 0].size, dtype=np.int32).reshape(values.shape[:2]))
    return values.reshape(-1, values.shape[2])[np.asarray(places.transpose(turn))]


def _as_image(values: np.ndarray, bands: int | None) -> np.ndarray:
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
        raise ValueError(f"it is {values.dtype} shaped {values.shape}, not numbers shaped (H, W) or (H, W, C)")
    return values[..., None] if values.ndim == 2 else bands_last(values, bands)


def bands_last(images: np.ndarray, bands: int | None = None) -> np.ndarray:
    """The last three axes as (H, W, B), if they are (B, H, W). Without `bands`, the shape has to tell."""
    first, middle, last = images.shape[-3:]
    if bands in (first, last):
        leads = last != bands
    elif first in (1, 3) or last in (1, 3):
        leads = last not in (1, 3)
    elif (middle == last) != (middle == first):
        leads = middle == last  # A square image.
    else:
        leads = first < last
    return np.moveaxis(images, -3, -1) if leads else images
