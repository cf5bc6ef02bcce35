"""scikit-learn's 1,797 handwritten digits of 8×8 pixels, which need no download."""

from dataclasses import KW_ONLY

import numpy as np

from lnas.data.base import configurable
from lnas.data.images import BuiltInImages, Shift, with_test
from lnas.data.splits import ImageSplit, Parts


@configurable
class Digits(BuiltInImages):
    _: KW_ONLY
    shift: Shift = 0.06

    def load(self) -> Parts:
        from sklearn.datasets import load_digits  # Takes a second, which other data sets need not pay.

        digits = load_digits()
        images = (digits.images * (255 / 16)).round().astype(np.uint8)[..., None]
        whole = ImageSplit.of(images, digits.target, self.image_size)
        values = tuple(digits.target_names.tolist())
        # The test split ignores `seed`, so that all runs are measured on the same images.
        return with_test(Parts(tuple(map(str, values)), whole, label_values=values), seed=0)
