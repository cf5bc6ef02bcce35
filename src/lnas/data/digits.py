"""scikit-learn's 1,797 handwritten digits of 8×8 pixels, which need no download."""

import numpy as np

from lnas.core.settings import Natural, checked
from lnas.data.images import BatchSize, ImageData, ImageSize, Shift, with_test
from lnas.data.splits import ImageSplit, Parts


class Digits(ImageData):
    @checked
    def __init__(
        self,
        batch_size: BatchSize = 64,
        image_size: ImageSize = None,
        seed: Natural = 0,
        flip: bool = False,
        shift: Shift = 0.06,
    ) -> None:
        super().__init__(batch_size, image_size, seed, flip, shift)

    def load(self) -> Parts:
        from sklearn.datasets import load_digits  # Takes a second, which other data sets need not pay.

        digits = load_digits()
        images = (digits.images * (255 / 16)).round().astype(np.uint8)[..., None]
        whole = ImageSplit.of(images, digits.target, self.image_size)
        # The test split ignores `seed`, so that all runs are measured on the same images.
        return with_test(Parts(tuple(map(str, digits.target_names)), whole), seed=0)
