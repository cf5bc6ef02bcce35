"""Data from Python, and new images for a model that was trained on it."""

import inspect
import json
import pickle
import shutil

import numpy as np
import pytest
import pytorch_lightning as pl
import samples
import torch
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

from lnas.core.errors import InputError
from lnas.data.arrays import Arrays
from lnas.data.folder import Folder
from lnas.data.npz import Npz
from lnas.data.preprocessing import Preprocessing
from lnas.data.sources import as_data
from lnas.data.unseen import inputs, labelled, read_files

PHOTOS, LABELS = samples.photos(30, 12), np.arange(30) % 3
PLANAR = np.ascontiguousarray(PHOTOS.transpose(0, 3, 1, 2))
NAMES = np.array(["ant", "bee", "cat"])
NORMALISED = T.Compose([T.CenterCrop(10), T.ToTensor(), T.Normalize((0.5,) * 3, (0.2,) * 3)])


def stored(data):
    return Preprocessing.from_json(json.loads(json.dumps(data.preprocessing.to_json())))


def served(source, preprocessing):
    images = torch.cat(list(inputs(source, preprocessing)))
    assert images.dtype == torch.float32
    return images.numpy()


def with_labels(source, preprocessing):
    return [torch.cat(part).numpy() for part in zip(*labelled(source, preprocessing), strict=True)]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for number, photo in enumerate(PHOTOS):
        samples.save(photo, root / ("test" if number < 6 else "train") / NAMES[number % 3] / f"{number:02}.png")
    return root


@pytest.mark.parametrize(
    "images",
    [
        PHOTOS,
        PLANAR,
        PHOTOS / 255,
        torch.tensor(PLANAR / 255, requires_grad=True),
        list(torch.tensor(PLANAR)),
        [Image.fromarray(photo) for photo in PHOTOS],
    ],
    ids=["bytes", "planar", "floats", "grad", "tensors", "pictures"],
)
def test_arrays_equal_their_archive_and_are_served_as_tested(tmp_path, images):
    np.savez(tmp_path / "a.npz", train_images=PHOTOS, train_labels=LABELS)
    data = pickle.loads(pickle.dumps(as_data((images, torch.tensor(LABELS)))))
    assert data.fingerprint() == as_data(str(tmp_path / "a.npz")).fingerprint() and data.settings() is None
    np.testing.assert_allclose(served(images, stored(data)), PLANAR / 255, atol=1e-6)
    np.testing.assert_allclose(served(images[4], stored(data)), PLANAR[4:5] / 255, atol=1e-6)


def test_given_splits_large_images_and_shared_memory():
    own = PLANAR.copy()
    data = Arrays(own[:20], LABELS[:20], valid=(own[20:25], LABELS[20:25]), test=(own[25:], LABELS[25:]))
    train, valid, test = samples.splits_of(data)
    train.augmented(0.5, 0.5).batch(np.arange(20), "cpu", np.random.default_rng(0))
    assert (len(train), valid.labels.tolist(), test.labels.tolist()) == (20, [2, 0, 1, 2, 0], [1, 2, 0, 1, 2])
    assert np.array_equal(own, PLANAR) and np.shares_memory(train.pixels._images.numpy(), own)
    assert Arrays(samples.photos(9, 128)[:, :64], LABELS[:9]).task.shape == (3, 45, 91)


def test_deep_grey_arrays_keep_their_scale():
    deep = PHOTOS[..., 0] * np.uint16(16)
    data = Arrays(deep, LABELS)
    preprocessing = stored(data)
    assert np.array_equal(served(deep[data.test.rows], preprocessing), samples.contents(data.test)[0])
    assert [served(one, preprocessing).shape for one in (deep[0], deep[:1], deep[0, :7, :, None])] == [
        (1, 1, 12, 12)
    ] * 3
    for wrong, message in ((deep * 100.0, "stands for black"), (np.zeros((2, 12, 12, 6)), "6 bands")):
        with pytest.raises(InputError, match=message):
            served(wrong, preprocessing)


@pytest.mark.parametrize(
    "image", [Image.fromarray, np.asarray, lambda photo: T.functional.to_tensor(photo).requires_grad_() - 0.5]
)
def test_a_dataset_of_any_images_and_text_labels(image):
    items = [(image(photo), str(NAMES[label])) for photo, label in zip(PHOTOS, LABELS, strict=True)]
    data = as_data(items)
    images, labels = samples.contents(data.test)
    assert stored(data).labels()[labels].tolist() == NAMES[LABELS[data.test.rows]].tolist() and len(labels) == 6
    assert not data.settings() and np.ptp(images - PLANAR[data.test.rows] / 255) < 1e-6
    test = [items[row] for row in data.test.rows]
    np.testing.assert_equal(with_labels(test, stored(data)), [images, labels])
    np.testing.assert_equal(served(test[0][0], stored(data)), images[:1])


@pytest.mark.parametrize("transform", [None, T.CenterCrop(10), T.Compose([T.RandomVerticalFlip(), NORMALISED])])
def test_an_image_folder_is_served_from_files_pictures_and_datasets(root, tmp_path, transform):
    dataset = ImageFolder(root / "train", transform)
    data = as_data(dataset)
    preprocessing, images = stored(data), samples.contents(data.test)[0]
    assert (data.task.classes, preprocessing.labels().tolist()) == (tuple(NAMES), [0, 1, 2])
    paths = [dataset.samples[row][0] for row in data.test.rows]
    pictures = [Image.open(path) for path in paths]
    for source in (paths, pictures, np.stack(pictures), torch.utils.data.Subset(dataset, data.test.rows)):
        np.testing.assert_allclose(served(source, preprocessing), images, atol=1e-5)
    shutil.copytree(root / "test", tmp_path / "some", ignore=shutil.ignore_patterns("ant"))
    for source in (tmp_path / "some", ImageFolder(tmp_path / "some", transform)):
        assert with_labels(source, preprocessing)[1].tolist() == [1, 1, 2, 2]


def test_a_datasets_tensors_are_checked_and_scaled():
    tensors = torch.tensor(PLANAR / 255 - 0.5).float()
    preprocessing = stored(as_data(TensorDataset(tensors, torch.tensor(LABELS))))
    assert served(torch.zeros(2, 3, 20, 30), preprocessing).shape == (2, 3, 12, 12)
    for source, message in ((tensors + 100, "run from"), (tensors[:, :2], "2 bands"), (PHOTOS, "could not be stored")):
        with pytest.raises(InputError, match=message):
            served(source, preprocessing)


@pytest.mark.parametrize(
    ("labels", "kind", "expected"),
    [
        (LABELS * 20.0, "regression", LABELS[:, None] * 20),
        (np.c_[LABELS, LABELS / 4], "regression", np.c_[LABELS, LABELS / 4]),
        (np.c_[LABELS > 0, LABELS < 2], "multi_label", np.c_[LABELS > 0, LABELS < 2]),
        (np.eye(3)[LABELS], "single_label", LABELS),
        (LABELS % 2.0, "single_label", LABELS % 2),
        (LABELS * 104 + 101, "single_label", LABELS),
    ],
)
def test_a_modules_labels_decide_its_kind(labels, kind, expected):
    class LightningDataModule:
        """Stands for that of the `lightning` package, which is another class."""

        prepare_data, setup = pl.LightningDataModule.prepare_data, pl.LightningDataModule.setup
        val_dataloader = pl.LightningDataModule.val_dataloader

        def train_dataloader(self):
            return DataLoader(TensorDataset(torch.tensor(PLANAR), torch.tensor(labels)))

    data = as_data(LightningDataModule())
    assert data.task.kind == kind and np.array_equal(samples.contents(data.holdout(0)[0])[1], expected)
    assert np.array_equal(with_labels((PLANAR, labels), stored(data))[1], expected)


def test_a_folder_and_an_archive_give_their_test_split(root, tmp_path):
    for source in (root, samples.write_npz(tmp_path / "a.npz")):
        data = as_data(source)
        np.testing.assert_equal(with_labels(source, stored(data)), list(samples.contents(data.test)))
    np.testing.assert_equal(served(source, stored(data)), samples.contents(data.test)[0])


def test_one_class_is_enough_and_unknown_ones_are_named(root, tmp_path):
    preprocessing = stored(Folder(root))
    shutil.copytree(root / "test/cat", tmp_path / "Cat")
    assert with_labels(tmp_path, preprocessing)[1].tolist() == [2, 2]
    (tmp_path / "Cat").rename(tmp_path / "images")
    (tmp_path / "test.csv").write_text("image,label\n02.png,cat\n05.png,cat")
    assert with_labels(tmp_path, preprocessing)[1].tolist() == [2, 2]
    with pytest.raises(InputError, match="lacks: dog"):
        with_labels((PHOTOS[:2], ["cat", "dog"]), preprocessing)


def test_a_tables_tags_are_matched_by_name(tmp_path):
    samples.write_files(tmp_path, [f"{number}.png" for number in range(4)])
    preprocessing = stored(Arrays(PHOTOS, np.c_[LABELS > 0, LABELS < 2, LABELS == 1], classes=["cat", "bee", "ant"]))
    (tmp_path / "a.csv").write_text("image,tags\n0.png,ant|cat\n1.png,ant\n2.png,cat\n3.png,")
    assert with_labels(tmp_path, preprocessing)[1].tolist() == [[1, 0, 1], [0, 0, 1], [1, 0, 0], [0, 0, 0]]
    (tmp_path / "a.csv").write_text("image,tags\n0.png,ant|dog\n1.png,ant")
    with pytest.raises(InputError, match="lacks: dog"):
        with_labels(tmp_path, preprocessing)


def test_files_come_in_bounded_batches_with_their_errors(root, tmp_path):
    (tmp_path / "bad.png").write_text("no picture")
    paths, preprocessing = [tmp_path / "bad.png"] + [root / "test/ant/00.png"] * 129, stored(Folder(root))
    first, second = read_files(paths, preprocessing)
    assert (len(first), len(second)) == (128, 2) and "bad.png" in str(first[0])
    np.testing.assert_allclose(second[1], PLANAR[0] / 255, atol=1e-6)
    with pytest.raises(InputError, match=r"bad\.png"):
        served(paths, preprocessing)


def test_settings_rebuild_the_data_from_another_folder(tmp_path, monkeypatch):
    samples.write_files(tmp_path / "photos", [f"{number}.png" for number in range(12)])
    (tmp_path / "a.csv").write_text("image,size\n" + "\n".join(f"{number}.png,{number}" for number in range(12)))
    monkeypatch.chdir(tmp_path)
    data = Folder("photos", labels="a.csv", task="regression", image_size=(8, 10))
    settings, fingerprint = json.loads(json.dumps(data.settings())), data.fingerprint()
    monkeypatch.chdir(tmp_path / "photos")
    assert Folder(**settings).fingerprint() == fingerprint


def test_a_subclass_keeps_its_own_constructor():
    class Mine(Npz):
        def __init__(self, name="a"):
            super().__init__(f"{name}.npz")

    assert list(inspect.signature(Mine).parameters) == ["name"] and Mine().settings() is None


@pytest.mark.parametrize(
    ("source", "message"), [("no such folder", "does not exist"), (__file__, "neither"), (PHOTOS, "a pair")]
)
def test_what_is_no_data_is_explained(source, message):
    with pytest.raises(InputError, match=message):
        as_data(source)
