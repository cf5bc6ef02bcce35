"""Whatever a caller has, as a `Data`."""

import os
from pathlib import Path
from typing import Any

from lnas.core.errors import InputError
from lnas.data.adapter import FromDataset, adapt, is_datamodule
from lnas.data.arrays import Arrays
from lnas.data.base import Data
from lnas.data.datasets import is_dataset, is_pair
from lnas.data.folder import Folder
from lnas.data.npz import Npz


def as_data(source: Any) -> Data:
    """From a folder, an .npz file, (images, labels), a map-style Dataset or a LightningDataModule."""
    if is_datamodule(source):
        return adapt(source)
    if isinstance(source, str | os.PathLike):
        return _from_path(Path(source).expanduser())
    if is_pair(source):
        return Arrays(*source)
    if is_dataset(source):
        return FromDataset(source)
    raise InputError(
        f"lnas cannot train on a {type(source).__name__}. Give a folder, an .npz file, a pair (images, labels), "
        "a map-style Dataset of (image, label) or a LightningDataModule."
    )


def _from_path(path: Path) -> Data:
    if path.is_dir():
        return Folder(path)
    if not path.exists():
        raise InputError(f"{path} does not exist. The data should be a folder of images or an .npz file.")
    if path.suffix.lower() == ".npz":
        return Npz(path)
    raise InputError(
        f"{path} is neither a folder nor an .npz file. Unpack an archive first. "
        "For a table of labels, give the images' folder: Folder(folder, labels=table)."
    )
