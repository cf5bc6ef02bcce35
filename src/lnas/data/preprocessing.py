"""The way from a file to a network's input. Training, `lnas.predict` and the exports all take it from here."""

from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from pydantic import TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.core.errors import InputError
from lnas.core.settings import Count, Positive, settings
from lnas.core.task import Kind
from lnas.data.depth import Depth
from lnas.data.files import (
    Box,
    as_picture,
    is_array,
    is_deep,
    is_deep_colour,
    plain_values,
    read_bands,
    reading,
    room_for,
    upright,
    values_of,
)
from lnas.data.targets import Label, Targets
from lnas.data.transforms import Transform, as_floats


@settings
class Preprocessing:
    """Its fields are keys of `model.json`."""

    shape: tuple[Count, Count, Count]
    """(channels, height, width)"""
    classes: tuple[str, ...] = ()
    centre_crop: Positive | None = None
    """The central square of this share of the shorter side is scaled, in place of the whole picture."""
    depth: Depth | None = None
    """None leaves a picture to Pillow alone, with the range of its type."""
    transform: Transform | None = None
    """A user's own way, which replaces the crop, the scaling and the depth."""
    exports_scale: bool = True
    """Whether the exports apply the depth or the transform's Normalize. Those of a run begun by 0.2 do not."""
    kind: Kind = "single_label"
    label_values: tuple[Label, ...] = ()
    """What stood for each class in the user's labels, if that was not its name."""
    tensor_type: Literal["uint8", "float"] | None = None
    """What a user's dataset gave, if it gave tensors. More of that type are then taken as they are."""
    tensor_range: tuple[float, float] | None = None
    """The least and the greatest number in those, with uint8 divided by 255."""

    @classmethod
    def from_json(cls, about: dict[str, Any]) -> "Preprocessing":
        known = {field.name: about[field.name] for field in fields(cls) if field.name in about}  # type: ignore[arg-type]
        return TypeAdapter(cls).validate_python({"exports_scale": False} | known)

    def to_json(self) -> dict[str, Any]:
        return dict(TypeAdapter(Preprocessing).dump_python(self, mode="json"))

    def labels(self) -> np.ndarray:
        """What each output stands for, in the type that the user's labels had."""
        return np.array(self.label_values or self.classes)

    def targets(self) -> Targets:
        return Targets(self.kind, self.classes, self.label_values)

    def require_readable(self) -> None:
        """Refuse pictures if the way from them to the network's input is not at hand."""
        if self.transform and self.transform.kept != "here" and self.transform.function is None:
            raise InputError(
                "How this model's dataset made a tensor from a picture could not be stored with it. "
                "Give it tensors as that dataset does, or the dataset itself."
            )

    def read(self, path: Path | str, strict: bool = False) -> np.ndarray:
        """A file as evaluation sees it, shaped `shape`: uint8, or the floats of a user's transform.

        `strict` refuses numbers that are evidently on another scale than the training images'.
        """
        with reading(path):
            if self.transform:
                return self.transform.read(path, self.shape)
            values = read_bands(path, self.shape[0]) if self.depth or is_array(path) else None
            if values is not None:
                return self.from_numbers(values, strict)
            with Image.open(path) as image:
                # JPEG can decode at up to an eighth of its size, which spares most of a large photo's time and memory.
                image.draft(None, (2 * max(self.shape[1:]),) * 2)
                with room_for(image), closing(image):  # Closing frees its pixels before the next has its turn.
                    return self.from_image(image, strict)

    def from_image(self, image: Image.Image, strict: bool = False) -> np.ndarray:
        """As `read`, from a picture in any mode."""
        if self.transform:
            return self.transform.fitted(image, self.shape)
        if is_deep(image) or (self.depth and self.depth.black and is_deep_colour(image)):
            return self.from_numbers(values_of(image), strict)
        if self.shape[0] not in (1, 3) or (self.depth and self.depth.eight_bit != "pictures"):
            return self.from_numbers(plain_values(image), strict)
        return self.from_picture(upright(image))

    def from_batch(self, values: np.ndarray, was_planar: bool) -> np.ndarray:
        """float32 shaped (n, C, H, W), from any type shaped (n, H, W, B). ValueError if on another scale.

        `was_planar` is whether the user gave them with their channels first.
        """
        if self._takes_as_given(values) and not self._are_plain_pictures(values, was_planar):
            return self._as_given(values)
        if self.transform:
            self.require_readable()
            pictures = map(as_picture, Depth().to_bytes(values, strict=True))
            return np.stack([self.transform.fitted(picture, self.shape) for picture in pictures])
        levels = self._levels(values, strict=True)
        planes = np.moveaxis(levels, 3, 1)
        fits = planes.shape[1:] == self.shape and self.centre_crop is None
        return as_floats(np.ascontiguousarray(planes) if fits else np.stack([*map(self.from_bytes, levels)]))

    def from_picture(self, image: Image.Image, box: Box | None = None) -> np.ndarray:
        """From 8 bits to one or three channels. `box` replaces the central crop."""
        if image.has_transparency_data:
            # Mid-grey shows both black and white drawings on a transparent ground.
            image = Image.alpha_composite(Image.new("RGBA", image.size, (128, 128, 128, 255)), image.convert("RGBA"))
        return self._scaled(image.convert("L" if self.shape[0] == 1 else "RGB"), box)

    def from_numbers(self, values: np.ndarray, strict: bool = False) -> np.ndarray:
        """From any type, shaped (H, W, B)."""
        return self.from_bytes(self._levels(values, strict))

    def from_bytes(self, image: np.ndarray) -> np.ndarray:
        """From uint8 shaped (H, W, B)."""
        if self.shape[0] in (1, 3):
            return self.from_picture(as_picture(image))
        # One at a time, since Pillow would take a second or fourth band for transparency.
        return np.concatenate([self._scaled(Image.fromarray(band), None) for band in np.moveaxis(image, 2, 0)])

    def entrance(self) -> "Entrance | None":
        """What an export puts before the network."""
        transform, depth = self.transform, self.depth
        if self.exports_scale and transform and transform.mean:
            return Entrance(transform.mean, transform.std)
        if self.exports_scale and depth and depth.black and (depth.black, depth.white) != ((0,), (depth.divisor,)):
            black, white = np.divide(depth.black, depth.divisor), np.divide(depth.white, depth.divisor)
            return Entrance(black, white - black, to_levels=True)
        return None

    def _levels(self, values: np.ndarray, strict: bool) -> np.ndarray:
        """uint8 from any type, with the bands last."""
        channels, bands, depth = self.shape[0], values.shape[-1], self.depth or Depth()
        if bands != channels and (channels not in (1, 3) or bands > 4 or len(depth.black) > 1 < bands):
            raise ValueError(f"it has {bands} bands, not {channels}")
        # Release 0.2 trained on 12-bit files as if they had 16, and stored no depth. Its models go on taking them so.
        as_released = not (self.exports_scale or self.depth) and values.dtype.kind != "f"
        return depth.to_bytes(values, strict and not as_released)

    def _takes_as_given(self, values: np.ndarray) -> bool:
        """Whether these are a dataset's finished tensors, and not pictures that its transform has yet to see."""
        if values.dtype == np.uint8:
            return self.tensor_type == "uint8" and values.shape[1:3] == self.shape[1:]
        return self.tensor_type is not None or (self.transform is not None and values.dtype.kind == "f")

    def _are_plain_pictures(self, values: np.ndarray, was_planar: bool) -> bool:
        """Whether these are floats from 0 to 1 that the dataset's transform cannot have made."""
        if not (self.transform and values.dtype.kind == "f" and values.min() >= 0 and 0 < values.max() <= 1):
            return False
        if self.tensor_type and not was_planar and self.transform.kept != "nowhere":
            return True
        # Normalising takes bytes off their 256 levels, except from -1 to 1, where it leaves only the odd ones.
        levels = values.astype(np.float32) * 255
        are_bytes = np.abs(levels - levels.round()).max() < 1e-3 and (levels.round() % 2 == 0).any()
        return bool(are_bytes and self.tensor_range and self.tensor_range[0] < 0)

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        images = np.ascontiguousarray(as_floats(np.moveaxis(values, 3, 1)))
        if images.shape[1] != self.shape[0]:
            raise ValueError(f"it has {images.shape[1]} bands, not {self.shape[0]}")
        if not np.isfinite(images).all():
            raise ValueError("it holds NaN or infinity")
        if self.tensor_range:
            low, high = self.tensor_range
            span = high - low or 1
            unit_for_bytes = low >= 0 and 128 <= high <= 255 and 0 < images.max() <= 1
            if unit_for_bytes or not low - span <= images.mean() <= high + span:
                own = f"its numbers run from {images.min():g} to {images.max():g}"
                raise ValueError(f"{own}, and the training images' from {low:g} to {high:g}")
        if images.shape[1:] == self.shape:
            return images
        return F.interpolate(torch.from_numpy(images), self.shape[1:], mode="bilinear", antialias=True).numpy()

    def _scaled(self, image: Image.Image, box: Box | None) -> np.ndarray:
        if box is None and self.centre_crop is not None:
            half, x, y = self.centre_crop * min(image.size) / 2, image.width / 2, image.height / 2
            box = (x - half, y - half, x + half, y + half)
        image = image.resize((self.shape[2], self.shape[1]), Image.Resampling.BILINEAR, box)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).copy()


class Entrance(nn.Module):
    """(images − offset) / span for each band. `to_levels` then keeps to the 256 levels that training had."""

    offset: Tensor
    span: Tensor

    def __init__(self, offset: ArrayLike, span: ArrayLike, to_levels: bool = False) -> None:
        super().__init__()
        self.register_buffer("offset", torch.tensor(offset, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("span", torch.tensor(span, dtype=torch.float32).view(-1, 1, 1))
        self.to_levels = to_levels

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.offset) / self.span
        return (images.clamp(0, 1) * 255).round() / 255 if self.to_levels else images

    def undo(self, inputs: Tensor) -> Tensor:
        """The images that give a network these inputs."""
        return inputs * self.span + self.offset
