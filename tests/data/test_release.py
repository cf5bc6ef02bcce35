"""Runs and models of release 0.2 keep their images and splits. The expected values were recorded with its code."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from samples import save, splits_of
from torch.utils.data import DataLoader, TensorDataset

from lnas.core.errors import InputError
from lnas.data.adapter import adapt
from lnas.data.base import digest
from lnas.data.digits import Digits
from lnas.data.folder import Folder
from lnas.data.images import ImageData, ImageSplit, Parts, with_test
from lnas.data.npz import Npz
from lnas.data.preprocessing import Preprocessing

NOISE, LABELS = np.random.default_rng(0).integers(0, 256, (30, 8, 8, 4), np.uint8), np.arange(30) % 2


def archive(folder, images):
    np.savez(folder / "a.npz", train_images=images, train_labels=LABELS)
    return Npz(folder / "a.npz")


def files(folder, images):
    for number, image in enumerate([*images, *images[:4]]):
        save(image, folder / f"{number % 2}/{number}.png")
    return Folder(folder)


class Own(pl.LightningDataModule):
    def train_dataloader(self):
        return DataLoader(TensorDataset(torch.from_numpy(NOISE).permute(0, 3, 1, 2) / 64, torch.tensor(LABELS)), 4)


SOURCES = {
    "digits": lambda folder: Digits(),
    "transparent files": lambda folder: files(folder, NOISE),
    "12-bit files": lambda folder: files(folder, NOISE[..., 0] * np.uint16(16)),
    "four bands": lambda folder: archive(folder, NOISE),
    "12-bit archive": lambda folder: archive(folder, NOISE[..., :3] * np.uint16(16)),
    "own module": lambda folder: adapt(Own()),
}
RECORDED = {
    "digits": ("67f238b563ff4b4470d4da142d88e97e", "c851a0d8"),
    "transparent files": ("e24c67690a5a9337ebe14ca14a01cff5", "d4799ec9"),
    "12-bit files": ("c34391812eb2c865bcd6d2e5c6cbbf95", "d4799ec9"),
    "four bands": ("63744ac03eae0cad066ac49e590ca245", "fc9ebac6"),
    "12-bit archive": ("a38ac420e48d3f20aeb3795b0df16edb", "fc9ebac6"),
    "own module": ("0c68ef14ad40d2bd9ba103de4f8fd6f4", "d4db028a"),
}
# Runs since then, recorded before a task had a kind.
RECORDED_LATER = {
    "digits": ("2-b1f79b6b7d35c7faa0b05f4b0ed41be6", "c851a0d8"),
    "transparent files": ("2-4bf1d120670b8c013cbfda20caffe16a", "d4799ec9"),
    "12-bit files": ("2-0567e9a26ec707a1599f326d26148cd8", "d4799ec9"),
    "four bands": ("2-0224c4d3a476debafb924f4c81b44b43", "fc9ebac6"),
    "12-bit archive": ("2-1e07466e0952d89406b19e29332f10f4", "fc9ebac6"),
    "own module": ("2-35ab2468df51a7ff6420d1483a132755", "d4db028a"),
}


def state(data):
    return data.fingerprint(), digest(*(split.rows.tolist() for split in splits_of(data) if split))[:8]


@pytest.mark.parametrize("name", SOURCES)
def test_a_released_run_resumes_on_its_own_splits(tmp_path, name):
    data = SOURCES[name](tmp_path)
    data.continue_from(RECORDED[name][0])
    assert state(data) == RECORDED[name]


@pytest.mark.parametrize("name", SOURCES)
def test_single_label_data_keeps_its_fingerprint_and_splits(tmp_path, name):
    assert state(SOURCES[name](tmp_path)) == RECORDED_LATER[name]


def test_a_subclass_written_for_the_release_still_loads():
    class Mine(ImageData):
        def __init__(self, batch_size=8):
            self.own = LABELS
            super().__init__(batch_size, None, 0, False, 0.1)

        def load(self):
            return with_test(Parts(("even", "odd"), ImageSplit.of(NOISE[..., :3], self.own, self.image_size)), seed=0)

    data = Mine()
    assert (data.task.target_mean, len(data.test), data.settings()) == ((0.5, 0.5), 6, None)
    assert data.preprocessing.labels().tolist() == ["even", "odd"]


def test_a_released_model_reads_files_as_it_did(tmp_path):
    about = {"format": 1, "classes": ["a", "b"], "shape": [1, 8, 8], "centre_crop": None, "members": []}
    assert Preprocessing.from_json(about).labels().tolist() == ["a", "b"]
    read, grey = Preprocessing.from_json(about).read, NOISE[0, ..., 0]
    for scale, divisor in ((np.uint8(1), 1), (np.uint16(16), 257), (np.uint16(257), 257)):
        assert np.array_equal(read(save(grey * scale, tmp_path / "a.png"), True)[0], (grey * scale / divisor).round())
    with pytest.raises(InputError, match="1 for white"):
        read(save(grey.astype(np.float32), tmp_path / "a.tif"), True)
