"""Which numbers in a file stand for black and for white."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from lnas.core.settings import Positive, settings

_SAMPLE = 2**16
"""About how many pixels show where the bulk of the values lies."""


@settings
class Depth:
    """Without `black` and `white`, each file has its type's range: 0 to 255, 0 to 65,535, or 0 to 1 for floats."""

    black: tuple[float, ...] = ()
    """For each band, or one for all."""
    white: tuple[float, ...] = ()
    divisor: Positive = 255
    """An exported model takes the training images' kind of numbers divided by this."""
    eight_bit: Literal["pictures", "masks", "refused"] = "pictures"
    """Whether an 8-bit file can stand for a training image. Under `masks`, one of zeros and ones is stretched."""

    @classmethod
    def of(cls, pieces: Iterable[np.ndarray], count: int, beside_pictures: bool = False) -> "Depth":
        """From the training images, in `count` pieces with the bands last."""
        rng, samples, ends = np.random.default_rng(0), [], []
        for piece in pieces:
            places = tuple(rng.integers(side, size=-(-_SAMPLE // count)) for side in piece.shape[:-1])
            samples.append(piece[places])
            ends += [[end(piece[..., band]) for band in range(piece.shape[-1])] for end in (np.min, np.max)]
        if not samples:
            return cls()
        sample, lows, highs = np.concatenate(samples), np.min(ends, 0).astype(float), np.max(ends, 0).astype(float)
        kind, low, high = sample.dtype.kind, lows.min(), highs.max()
        black, white = zip(*map(_range, sample.T.astype(float), lows.tolist(), highs.tolist()), strict=True)
        pictures = len(black) in (1, 3)
        if sample.dtype == np.uint8 and high > 1:
            return cls()
        for top in (1, 255) if kind == "f" else (1, 255, 65535):
            fills = (pictures or beside_pictures) and max(white) - min(black) > (top / 2 if top > 1 else 0.25)
            if low >= 0 and high <= top and (fills or _had_8_bits(sample, 0, top)):
                masks = top == 1 and sample.dtype == np.uint8
                return cls(black=(0,), white=(top,), divisor=top, eight_bit="masks" if masks else "pictures")
        if beside_pictures and low >= 0:
            return cls(black=(0,), white=(max(white),), divisor=max(white))
        if low >= -1 and high <= 1 and _had_8_bits(sample, -1, 1):
            black, white = (-1,), (1,)
        return cls(
            black=black,
            white=white,
            divisor=65535 if kind == "u" and sample.itemsize == 2 else 1,
            eight_bit="pictures" if pictures and _had_8_bits(sample, black, white) else "refused",
        )

    @classmethod
    def legacy(cls, pieces: Iterable[np.ndarray]) -> "Depth":
        """As release 0.2 read an archive: one range for all bands, outliers included."""
        lows, highs, types = zip(*((piece.min(), piece.max(), piece.dtype) for piece in pieces), strict=True)
        low, high = float(min(lows)), float(max(highs))
        if low >= 0 and high <= 1:
            return cls(black=(0,), white=(1,), eight_bit="masks")
        if types[0] == np.uint8:
            return cls()
        if low >= 0 and high <= 255 and (types[0].kind != "f" or high >= 128):
            return cls(black=(0,), white=(255,))
        return cls(black=(low,), white=(high if high > low else low + 1,))

    def to_bytes(self, values: np.ndarray, strict: bool = False) -> np.ndarray:
        """`strict` refuses values that are evidently on another scale than the training images'."""
        if values.dtype == np.uint8 and self.eight_bit == "refused":
            raise ValueError(
                f"it has 8 bits, and the training images run from {min(self.black):g} to {max(self.white):g}: "
                "give such numbers in a PNG, TIFF or .npy file"
            )
        if values.dtype == np.uint8 and (self.eight_bit == "pictures" or values.max() > 1):
            return values
        floats = values.dtype.kind == "f"
        if floats and not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinity")
        full = 1 if values.dtype.kind in "bf" else 65535 if values.itemsize in (2, 4) else 255
        black, white = np.array(self.black or (0,)), np.array(self.white or (full,))
        levels = (values.astype(np.float32) - black.astype(np.float32)) * (255 / (white - black)).astype(np.float32)
        if strict:
            top = float(values.max())
            unit_for_bytes = floats and self.white == (255,) and 0 < top <= 1
            twelve_bits = not self.white and full == 65535 and 0 < top < 4096
            if unit_for_bytes or twelve_bits or not -255 <= levels.mean() <= 2 * 255:
                raise ValueError(
                    f"its numbers run from {values.min():g} to {top:g}, "
                    f"where {black.min():g} stands for black and {white.max():g} for white"
                )
        return levels.round().clip(0, 255).astype(np.uint8)


def _range(sample: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """From least to most, unless a few hot or no-data pixels would leave the rest under 16 of the 256 levels."""
    bottom, top = np.quantile(sample, (0.001, 0.999), method="nearest").tolist()
    if 0 < 16 * (top - bottom) < high - low:
        margin = (top - bottom) / 2
        return max(low, bottom - margin), min(high, top + margin)
    return low, high if high > low else low + 1


def _had_8_bits(sample: np.ndarray, black: float | tuple[float, ...], white: float | tuple[float, ...]) -> bool:
    """Whether the values lie on 256 even steps, as pictures do after any scaling."""
    levels = (sample.astype(float) - black) * 255 / np.subtract(white, black)
    return bool(np.abs(levels - levels.round()).max() < 0.01 and np.ptp(levels) > 0.5)
