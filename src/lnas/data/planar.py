"""A dataset whose images are pictures or arrays in any layout, as one of tensors shaped (C, H, W)."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, Subset

from lnas.core.errors import InputError
from lnas.data import datasets
from lnas.data.files import bands_last
from lnas.data.survey import LARGEST_SIDE, usual_size
from lnas.data.targets import as_array
from lnas.data.transforms import own_randomness, without_augmentation

_SAMPLE = 256
"""How many pictures tell the size and whether there is colour."""


class Pictures(Dataset):
    """Scales PIL pictures by the rule for folders. The scaling is a `transform`, so it is stored with the model."""

    def __init__(self, dataset: Any, sample: list[tuple[str, int, int]], largest: int) -> None:
        """`sample` has the mode, height and width of some of the pictures."""
        from torchvision import transforms  # Takes seconds, which other data sets need not pay.

        if any(mode.startswith(("I", "F")) for mode, _, _ in sample):
            raise InputError("The dataset's pictures have more than 8 bits. Have it give arrays or tensors.")
        self.dataset = dataset
        self.mode = "L" if all(mode in ("1", "L", "LA") for mode, _, _ in sample) else "RGB"
        size = usual_size([(height, width) for _, height, width in sample], largest=largest)
        self.transform = transforms.Compose([transforms.Resize(size), transforms.PILToTensor()])

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        picture, label = self.dataset[row]
        return self.transform(picture.convert(self.mode)), label


class BandsFirst(Dataset):
    """From arrays shaped (H, W) or (H, W, C)."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, row: int) -> tuple[Any, Any]:
        image, label = self.dataset[row]
        return np.ascontiguousarray(np.moveaxis(np.atleast_3d(as_array(image)), 2, 0)), label


def with_planar_images(dataset: Any, largest: int = LARGEST_SIDE) -> Any:
    """The dataset itself if it needs no change, or if its items are nothing that a change would help."""
    if not len(dataset):
        raise InputError("The dataset is empty.")
    if not isinstance(dataset, Dataset):
        dataset = Subset(dataset, range(len(dataset)))
    evaluated = datasets.with_transforms(dataset, without_augmentation)
    with own_randomness():
        first = datasets.item(evaluated, 0, 0)[0]
        image = first[0] if isinstance(first, tuple | list) and len(first) == 2 else None
        if isinstance(image, Image.Image):
            rows = range(0, len(dataset), -(-len(dataset) // _SAMPLE))
            pictures = (datasets.item(evaluated, row, row)[0][0] for row in rows)
            return Pictures(dataset, [(picture.mode, picture.height, picture.width) for picture in pictures], largest)
    if isinstance(image, Tensor | np.ndarray) and _has_bands_last(tuple(image.shape)):
        return BandsFirst(dataset)
    return dataset


def _has_bands_last(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return len(shape) == 2
    return shape[0] not in (1, 3) and bands_last(np.broadcast_to(0, shape)).shape == shape != shape[::-1]
