import random

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, SubsetRandomSampler, random_split

from lnas.core.errors import InputError
from lnas.data.adapter import adapt
from lnas.data.batches import CPU, Batches
from lnas.data.digits import Digits


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        return torch.full(
            (2, 5, 6), index + (random.random() + np.random.rand() + torch.rand(()).item()) / 3
        ), index % 2


class Own(pl.LightningDataModule):
    def setup(self, stage):
        if stage == "fit":
            self.train_set, self.test_set = random_split(Noisy(), [30, 10])

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=5)

    def test_dataloader(self):
        return DataLoader(self.test_set)


def only(loader):
    return type("Only", (pl.LightningDataModule,), {"train_dataloader": lambda self: loader})()


def test_a_users_module_is_reproducible_and_leaves_the_generators_alone():
    def epoch(number):
        data = adapt(Own())
        assert (data.batch_size, data.task.shape, data.task.classes, len(data.test)) == (5, (2, 5, 6), ("0", "1"), 10)
        batches = Batches(data.holdout(0.5)[0].augmented(jitter=0.4), 5, train=True)
        batches.set_epoch(number)
        return torch.cat([images for images, _ in batches])

    state = torch.get_rng_state()
    first = epoch(0)
    assert torch.equal(state, torch.get_rng_state()) and first.max() > 1
    torch.rand(3), np.random.rand(), random.random()
    assert torch.equal(first, epoch(0))
    assert not torch.isin(first, epoch(1)).any()


def test_a_subset_sampler_limits_the_split():
    data = adapt(only(DataLoader(Noisy(), 4, sampler=SubsetRandomSampler(range(10, 20)))))
    images, _ = data.holdout(0)[0].batch(np.arange(10), CPU)
    assert images[:, 0, 0, 0].floor().tolist() == list(range(10, 20)) and data.test is None


def test_own_data_passes_through():
    data = Digits()
    assert adapt(data) is data


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([1, 2], "one DataLoader"),
        (DataLoader([{"image": 1}]), "image tensor, class number"),
        (DataLoader([(torch.zeros(1, 4, 4), 0), (torch.zeros(1, 4, 5), 1)]), "Item 1 of the train dataset is shaped"),
        (DataLoader([(torch.zeros(1, 4, 4), "cat")]), "'cat'"),
        (DataLoader(Noisy(), collate_fn=list), "collate_fn"),
    ],
)
def test_an_unsuitable_module_is_explained(loader, message):
    with pytest.raises(InputError, match=message):
        adapt(only(loader)).fingerprint()
