"""A user's torchvision transforms: as evaluation should apply them, and as data that `model.json` can hold."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from PIL import Image
from pydantic import Field

from lnas.core.settings import settings
from lnas.data.files import as_picture, is_array, read_bands

Step = Callable[[Any], Any]

# The classes of torchvision.transforms that are stored, with their arguments. Those of v2 are stored as these.
_ARGUMENTS = {
    "Grayscale": ("num_output_channels",),
    "Resize": ("size", "interpolation", "max_size"),
    "CenterCrop": ("size",),
    "Pad": ("padding", "fill", "padding_mode"),
    "ToTensor": (),
    "Normalize": ("mean", "std"),
}
# They only change the container or the type. A stored transform starts from a picture and has one ToTensor.
_CONVERSIONS = {"ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "ToPILImage", "ToPureTensor"}
_AUGMENTATIONS = ("Rand", "ColorJitter", "AutoAugment", "TrivialAugment", "AugMix", "Elastic", "GaussianNoise")


@settings
class Transform:
    """How a user's data module turns a file into a tensor."""

    kept: Literal["here", "in the data module", "nowhere"]
    mode: str | None = None
    """The Pillow mode that a file is converted to first. None keeps its own."""
    steps: tuple[dict[str, Any], ...] = ()
    """If kept here: each has the `name` of a class in torchvision.transforms, and its arguments."""
    mean: tuple[float, ...] = ()
    """Of a Normalize after the steps. The exports include it."""
    std: tuple[float, ...] = ()
    probe: tuple[float, ...] = ()
    """If kept in the data module: what it made of a fixed picture, by which a later change is noticed."""
    function: Annotated[Step | None, Field(exclude=True)] = field(default=None, compare=False)
    """If kept in the data module: its own code."""

    @classmethod
    def stored(cls, steps: list[Step], mode: str | None) -> "Transform | None":
        """None unless each step is one that can be stored."""
        described: list[dict[str, Any]] = []
        for step in steps:
            if (name := _name(step)) in _ARGUMENTS.keys() - _CONVERSIONS:
                described.append({"name": name} | {key: _plain(getattr(step, key)) for key in _ARGUMENTS[name]})
            elif name not in _CONVERSIONS:
                return None
        last = described.pop() if described and described[-1]["name"] == "Normalize" else {"mean": (), "std": ()}
        # Pictures are cropped and scaled, and tensors normalised.
        place = next((index for index, step in enumerate(described) if step["name"] == "Normalize"), len(described))
        described.insert(place, {"name": "ToTensor"})
        mean, std = (tuple(np.ravel(last[key]).tolist()) for key in ("mean", "std"))
        return cls(kept="here", mode=mode, steps=tuple(described), mean=mean, std=std)

    def probed(self, example: Image.Image) -> "Transform":
        """With the `probe` of its function, on noise in the form of `example`."""
        values = np.asarray(example)
        noise = (np.random.default_rng(0).random(values.shape) * 255).astype(values.dtype)
        result = self(Image.fromarray(noise)).ravel()
        return replace(self, probe=tuple(result[:: max(1, len(result) // 32) | 1].astype(float).round(4).tolist()))

    def read(self, path: Path | str, shape: tuple[int, int, int]) -> np.ndarray:
        if is_array(path) and (array := read_bands(path, shape[0])) is not None:
            picture = as_picture(array)
        else:
            with Image.open(path) as image:
                picture = image.copy()
        return self.fitted(picture, shape)

    def fitted(self, picture: Image.Image, shape: tuple[int, int, int]) -> np.ndarray:
        result = self(picture)
        if result.shape != shape:  # The training files were all of one size, so the steps had no need to scale.
            result = self(picture.resize((shape[2], shape[1]), Image.Resampling.BILINEAR))
        if result.shape != shape:
            raise ValueError(f"the data module's transforms leave it shaped {result.shape}, not {shape}")
        return result

    def __call__(self, image: Image.Image, seed: int = 0) -> np.ndarray:
        """float32, shaped (C, H, W)."""
        with own_randomness():
            seed_all(seed)
            result = as_floats(self._function(image.convert(self.mode) if self.mode else image.copy()))
        mean, std = (np.array(values, np.float32)[:, None, None] for values in (self.mean or (0,), self.std or (1,)))
        return (result - mean) / std

    @cached_property
    def _function(self) -> Step:
        if self.function:
            return self.function
        from torchvision import transforms  # Takes seconds, which other data sets need not pay.

        def build(name: str, **arguments: Any) -> Step:
            if name not in _ARGUMENTS:
                raise ValueError(f"model.json has the unknown step {name}")
            if "interpolation" in arguments:
                arguments["interpolation"] = transforms.InterpolationMode(arguments["interpolation"])
            if isinstance(arguments.get("fill"), list):
                arguments["fill"] = tuple(arguments["fill"])
            return getattr(transforms, name)(**arguments)  # type: ignore[no-any-return]

        return chained([build(**step) for step in self.steps])


def is_compose(transform: Any) -> bool:
    return _name(transform) == "Compose"


def flattened(transform: Any) -> list[Any]:
    if is_compose(transform):
        return [step for part in transform.transforms for step in flattened(part)]
    return [transform]


def chained(steps: list[Step]) -> Step:
    def apply(image: Any) -> Any:
        for step in steps:
            image = step(image)
        return image

    return apply


def without_augmentation(transform: Any) -> Any:
    """torchvision's random steps are left out, or replaced by the fixed crop or scaling that gives their size."""
    steps = flattened(transform)
    if not any(map(_is_random, steps)):
        return transform
    from torchvision.transforms import CenterCrop, Compose, Resize

    kept = []
    for step in steps:
        if _name(step) == "RandomCrop":
            kept.append(CenterCrop(step.size))
        elif _name(step) == "RandomResizedCrop":
            kept.append(Resize(step.size, step.interpolation))
        elif not _is_random(step):
            kept.append(step)
    return Compose(kept)


def as_floats(image: Any) -> np.ndarray:
    """As a batch of a split has it."""
    image = np.asarray(image)
    return image / np.float32(255) if image.dtype == np.uint8 else image.astype(np.float32)


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def own_randomness() -> Iterator[None]:
    python, numpy, pytorch = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(pytorch)


def _name(step: Any) -> str:
    """Empty for all that is not torchvision's own, a subclass included."""
    return type(step).__name__ if type(step).__module__.startswith("torchvision.") else ""


def _is_random(step: Any) -> bool:
    """A flip that is certain and a turn by one angle set a picture upright: they belong to evaluation too."""
    name = _name(step)
    if name == "GaussianBlur":
        return bool(step.sigma[0] != step.sigma[1])
    if name == "RandomRotation":
        return bool(step.degrees[0] != step.degrees[1])
    certain = getattr(step, "p", 0) == 1 and name.endswith(("Flip", "Invert", "Grayscale", "Equalize", "Autocontrast"))
    return name.startswith(_AUGMENTATIONS) and not certain


def _plain(value: Any) -> Any:
    return np.asarray(getattr(value, "value", value)).tolist()
