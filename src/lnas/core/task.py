"""What a network has to fit, as a data set tells it to a search space. `lnas.tasks` trains and scores each kind."""

from dataclasses import dataclass
from typing import Literal

Modality = Literal["images", "graphs"]
Kind = Literal["single_label", "multi_label", "regression"]


@dataclass(frozen=True)
class Task:
    """The inputs and targets of a data set."""

    shape: tuple[int, ...]
    """(channels, height, width) of an image, or (features,) of a graph's node."""
    classes: tuple[str, ...]
    """The name of each output: a class, a label or a number."""
    mean: tuple[float, ...] = ()
    """Per channel, of pixels from 0 to 1. Networks normalise their own input with `mean` and `std`."""
    std: tuple[float, ...] = ()
    kind: Kind = "single_label"
    """A batch's labels are class numbers shaped (N,), or else floats shaped (N, outputs)."""
    target_mean: tuple[float, ...] = ()
    """Per output, over the training set: the share of examples with that class or label, or the number's mean."""
    target_std: tuple[float, ...] = ()
    """Per output, for regression."""
    metric: str = "auto"
    """What training and the search aim for."""
