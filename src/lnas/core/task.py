"""What a network has to fit, as a data set tells it to a search space."""

from dataclasses import dataclass
from typing import Literal

Modality = Literal["images", "graphs"]


@dataclass(frozen=True)
class Task:
    shape: tuple[int, ...]
    """(channels, height, width) of an image, or (features,) of a graph's node."""
    classes: tuple[str, ...]
    mean: tuple[float, ...] = ()
    """Per channel, of pixels from 0 to 1. Networks normalise their own input with `mean` and `std`."""
    std: tuple[float, ...] = ()
    multilabel: bool = False
