import json
import random
import shutil

import numpy as np
import pytest
import pytorch_lightning as pl
import samples
import torch
from PIL import Image
from torch.utils.data import BatchSampler, DataLoader, SubsetRandomSampler, TensorDataset, random_split
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from lnas.core.errors import InputError
from lnas.data.adapter import adapt
from lnas.data.batches import CPU, Batches
from lnas.data.digits import Digits
from lnas.data.preprocessing import Preprocessing
from lnas.data.transforms import as_floats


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


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": SubsetRandomSampler(range(10, 20))},
        {"sampler": list(range(10, 20))},
        {"batch_sampler": BatchSampler(SubsetRandomSampler(range(10, 20)), 4, drop_last=True)},
        {"batch_sampler": [[10, 11, 12, 13], [14, 15, 16, 17], [18, 19]]},
        {"sampler": torch.utils.data.WeightedRandomSampler([0] * 10 + [1] * 10 + [0] * 20, 3)},
    ],
)
def test_a_sampler_limits_the_split(options):
    data = adapt(only(DataLoader(Noisy(), **options)))
    images, _ = data.holdout(0)[0].batch(np.arange(10), CPU)
    assert images[:, 0, 0, 0].floor().tolist() == list(range(10, 20)) and data.test is None


def test_own_data_passes_through():
    data = Digits()
    assert adapt(data) is data


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([1, 2], "one DataLoader"),
        (DataLoader([{"image": 1}]), "image tensor, label"),
        (DataLoader([(torch.zeros(1, 4, 4), 0), (torch.zeros(1, 4, 5), 1)]), "Item 1 of the train dataset is shaped"),
        (DataLoader([(torch.zeros(1, 4, 4), "cat")]), "only cat"),
        (DataLoader(Noisy(), collate_fn=list), "collate_fn"),
    ],
)
def test_an_unsuitable_module_is_explained(loader, message):
    with pytest.raises(InputError, match=message):
        adapt(only(loader)).fingerprint()


def module(train, test=None, **hooks):
    loaders = {"train_dataloader": lambda self: DataLoader(train, 8)}
    loaders |= {"test_dataloader": lambda self: DataLoader(test, 8)} if test else {}
    return adapt(type("Mine", (pl.LightningDataModule,), loaders | hooks)())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    names = [f"{'test' if n < 9 else 'train'}/{('ant', 'bee', 'cat')[n % 3]}/{n}.png" for n in range(33)]
    return samples.write_files(tmp_path_factory.mktemp("photos"), names, side=20)


FIXED = T.Compose([T.Resize(16), T.CenterCrop(12), T.ToTensor(), T.Normalize((0.4, 0.5, 0.6), (0.2, 0.3, 0.4))])
RANDOM = T.Compose([T.RandomResizedCrop(12), T.RandomHorizontalFlip(), *FIXED.transforms[2:]])


@pytest.mark.parametrize(
    ("steps", "kept"),
    [
        (FIXED.transforms, "here"),
        ([T.Grayscale(), T.Pad(2), T.Resize((8, 10), T.InterpolationMode.BICUBIC), T.ToTensor()], "here"),
        ([v2.ToImage(), v2.CenterCrop(10), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [2])], "here"),
        ([T.ToTensor(), lambda x: 1 - x.flip(0)], "in the data module"),
        ([T.ToTensor(), T.Resize(7, antialias=False)], "in the data module"),
        ([T.PILToTensor(), v2.ToDtype(torch.float32)], "in the data module"),
    ],
)
def test_a_file_is_served_as_the_users_dataset_gives_it(root, steps, kept):
    train, test = (ImageFolder(root / name, T.Compose(steps)) for name in ("train", "test"))
    preprocessing = module(train, test).preprocessing
    about = json.loads(json.dumps(preprocessing.to_json()))
    assert (about["transform"]["kept"], about["classes"]) == (kept, ["ant", "bee", "cat"])
    path, expected = test.samples[4][0], test[4][0].numpy()
    if kept == "here":
        preprocessing = Preprocessing.from_json(about)
        given = torch.from_numpy(samples.recipe("with_torchvision")(path, about))
        np.testing.assert_allclose((preprocessing.entrance() or torch.clone)(given)[0], expected, atol=1e-5)
    np.testing.assert_allclose(preprocessing.read(path), expected, atol=1e-5)


def test_work_outside_the_transform_is_noticed(root):
    class Inverting(ImageFolder):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return 1 - image, label

    def mirrored(path):
        return Image.open(path).transpose(Image.Transpose.FLIP_LEFT_RIGHT)

    for dataset in (
        Inverting(root / "train", T.ToTensor()),
        ImageFolder(root / "train", T.ToTensor(), loader=mirrored),
    ):
        data = module(dataset)
        assert data.preprocessing.transform.kept == "nowhere" and "predict will refuse" in data.warnings[0]


def test_plain_arrays_are_served_as_an_archive_is(root):
    images = torch.from_numpy(samples.photos(12, 20)).permute(0, 3, 1, 2) / 255
    preprocessing = module(TensorDataset(images, torch.arange(12) % 2)).preprocessing
    np.testing.assert_allclose(
        as_floats(preprocessing.read(root / "test/ant/0.png")), ImageFolder(root / "test", T.ToTensor())[0][0]
    )
    assert module(TensorDataset(images - 0.5, torch.arange(12) % 2)).preprocessing.transform.kept == "nowhere"


def test_only_training_is_augmented(root):
    data = module(ImageFolder(root / "train", RANDOM), ImageFolder(root / "test", FIXED))
    train, valid = data.holdout(0.5)
    plain = ImageFolder(root / "train", FIXED)
    assert np.array_equal(samples.contents(valid)[0], [plain[row][0] for row in valid.rows])
    assert not torch.equal(*(train.batch(np.arange(4), CPU, np.random.default_rng(seed))[0] for seed in (0, 1)))


def test_a_random_split_keeps_its_names_and_is_tested_as_it_is_served(root):
    whole = ImageFolder(root / "train", RANDOM)
    train, test = random_split(whole, [18, 6], torch.Generator().manual_seed(0))
    data = module(train, test)
    assert data.task.classes == ("ant", "bee", "cat") and whole.transform is RANDOM
    served = [data.preprocessing.read(whole.samples[row][0]) for row in test.indices]
    np.testing.assert_allclose(samples.contents(data.test)[0], served, atol=1e-5)


def test_leaks_are_treated_as_in_a_folder(root, tmp_path):
    for transform in (FIXED, RANDOM, T.Compose([*FIXED.transforms, lambda x: x + torch.randn_like(x)])):
        with pytest.raises(InputError, match="Every test image is a copy"):
            module(ImageFolder(root / "train", transform), ImageFolder(root / "train", transform)).fingerprint()
    shutil.copytree(root / "test", tmp_path / "test")
    samples.save(Image.open(root / "train/ant/9.png").resize((40, 40)), tmp_path / "test/ant/again.jpg")
    data = module(ImageFolder(root / "train", RANDOM), ImageFolder(tmp_path / "test", FIXED))
    assert len(data.test) == 9 and "again.jpg" in data.warnings[0]


def test_a_datasets_groups_stay_together(root):
    dataset = ImageFolder(root / "train", FIXED)
    dataset.groups = np.arange(24) // 2
    train, valid = module(dataset).holdout(0.5)
    assert len(valid) == 12 and not set(train.rows // 2) & set(valid.rows // 2)


def test_a_class_that_the_test_folder_lacks_does_not_shift_the_others(root, tmp_path):
    shutil.copytree(root / "test", tmp_path / "test", ignore=shutil.ignore_patterns("ant"))
    data = module(ImageFolder(root / "train", FIXED), ImageFolder(tmp_path / "test", FIXED))
    assert data.test.labels.tolist() == [1, 1, 1, 2, 2, 2]


def test_colour_jitter_acts_on_normalised_images_as_on_plain_ones():
    images, labels = torch.rand(8, 3, 6, 6, generator=torch.Generator().manual_seed(0)), torch.arange(8) % 2
    images[:, :, 0, 0], images[:, :, 0, 1] = 0, 1
    normalise = FIXED.transforms[-1]
    splits = [module(TensorDataset(x, labels)).holdout(0)[0].augmented(jitter=0.4) for x in (images, normalise(images))]
    plain, normalised = (split.batch(np.arange(8), CPU, np.random.default_rng(0))[0] for split in splits)
    torch.testing.assert_close(normalised, normalise(plain))


def test_a_hook_that_would_be_skipped_is_refused():
    with pytest.raises(InputError, match="on_after_batch_transfer"):
        module(Noisy(), on_after_batch_transfer=lambda self, batch, index: batch).fingerprint()
