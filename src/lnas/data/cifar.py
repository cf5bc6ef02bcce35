"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009), read and verified by torchvision."""

from dataclasses import KW_ONLY
from typing import ClassVar

from lnas.data.base import Location, configurable
from lnas.data.downloads import cache, download
from lnas.data.images import BuiltInImages
from lnas.data.splits import ImageSplit, Parts


@configurable
class Cifar10(BuiltInImages):
    source: ClassVar[str] = "CIFAR10"
    copies = "in train"

    path: Location = None
    _: KW_ONLY
    flip: bool = True

    def load(self) -> Parts:
        from torchvision import datasets  # Takes seconds, which other data sets need not pay.

        source = getattr(datasets, self.source)
        root = (self.path or cache()).expanduser()
        if root.name in (source.base_folder, source.filename):
            root = root.parent
        try:
            # Without the lock, because a folder that holds the files may be read-only.
            train = source(root, train=True)
        except RuntimeError:
            advice = f"Put {source.url} into that folder, or set data.path to the one that holds {source.base_folder}."
            download(self.source, root, lambda: source(root, train=False, download=True), advice)
            train = source(root, train=True)
        test = source(root, train=False)
        return Parts(
            tuple(train.classes),
            ImageSplit.of(train.data, train.targets, self.image_size),
            test=ImageSplit.of(test.data, test.targets, self.image_size),
        )


class Cifar100(Cifar10):
    source = "CIFAR100"
