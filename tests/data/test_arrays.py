import hashlib
import inspect
import pickle
from importlib.resources import files
from urllib.error import URLError

import numpy as np
import pytest
import samples
import torch
from hydra.utils import get_class, instantiate
from omegaconf import OmegaConf
from PIL import Image
from torchvision import datasets

from lnas.core.errors import InputError
from lnas.data.batches import CPU
from lnas.data.cifar import Cifar10, Cifar100
from lnas.data.digits import Digits
from lnas.data.imagenet16 import ImageNet16
from lnas.data.npz import Npz
from lnas.data.preprocessing import Preprocessing

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 6, 8, 3), np.uint8)
LABELS = np.arange(60) % 3
CONFIGS = [path for path in (files("lnas.conf") / "data").iterdir() if path.name.endswith(".yaml")]


def whole(split):
    return split.batch(np.arange(len(split)), CPU)


def npz(path, options=None, **changes):
    arrays = {"train_images": IMAGES[:45], "train_labels": LABELS[:45]}
    arrays |= {"test_images": IMAGES[45:], "test_labels": LABELS[45:]} | changes
    np.savez(path / "a.npz", **{key: value for key, value in arrays.items() if value is not None})
    return Npz(path / "a.npz", **options or {})


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_a_config_lists_every_argument_and_reads_no_file(path):
    config = OmegaConf.load(path)
    assert set(config) == {"_target_", *inspect.signature(get_class(config._target_)).parameters}
    assert instantiate(config).modality in ("images", "graphs")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_settings_are_the_configs_own(path):
    config = OmegaConf.to_container(OmegaConf.load(path))
    assert get_class(config.pop("_target_"))(**config).settings() == config


def test_digits_split_by_class_without_overlap():
    data = Digits()
    parts = [whole(split) for split in (*data.holdout(0.25), data.test)]
    assert len(torch.cat([images for images, _ in parts]).unique(dim=0)) == 1797
    for (_, labels), share in zip(parts, (0.6, 0.2, 0.2), strict=True):
        assert (labels.bincount() - share * 180).abs().max() <= 4
    assert torch.equal(whole(Digits(seed=1).test)[0], parts[2][0])
    assert not torch.equal(whole(Digits(seed=1).holdout(0.25)[1])[0], parts[1][0])
    assert data.holdout(0)[1] is None
    assert [whole(split)[1].bincount().tolist() for split in data.holdout(0.01, 0.001)] == [[1] * 10] * 2


@pytest.mark.parametrize(
    "convert", [lambda x: x, lambda x: x / 255, lambda x: x.astype(np.float32), lambda x: x.transpose(0, 3, 1, 2)]
)
def test_npz_pixels_and_normalisation(tmp_path, convert):
    data = npz(tmp_path, train_images=convert(IMAGES[:45]), test_images=convert(IMAGES[45:]))
    np.testing.assert_allclose(whole(data.test)[0].permute(0, 2, 3, 1), IMAGES[45:] / 255, atol=1e-6)
    np.testing.assert_allclose(data.task.mean, (IMAGES[:45] / 255).mean((0, 1, 2)), atol=1e-6)
    np.testing.assert_allclose(data.task.std, (IMAGES[:45] / 255).std((0, 1, 2)), atol=1e-6)


@pytest.mark.parametrize("names", [np.array([3, 10, 70]), np.array(["ant", "bee", "cat"])])
def test_npz_with_its_own_validation_and_no_test(tmp_path, names):
    grey, labels = IMAGES[..., 0], names[LABELS][:, None]
    arrays = {
        "train_images": grey[:45],
        "train_labels": labels[:45],
        "val_images": grey[45:],
        "val_labels": labels[45:],
    }
    data = npz(tmp_path, **arrays, test_images=None, test_labels=None)
    train, valid = data.holdout(0.5)
    assert (data.task.shape, data.task.classes) == ((1, 6, 8), tuple(map(str, names)))
    assert (len(train), whole(valid)[1].tolist()) == (36, LABELS[45:].tolist())
    assert whole(data.test)[1].bincount().tolist() == [3, 3, 3]


def test_the_test_split_changes_only_the_fingerprint(tmp_path):
    first = npz(tmp_path)
    fingerprint = first.fingerprint()
    moved = (tmp_path / "a.npz").rename(tmp_path / "b.npz")
    assert Npz(moved).fingerprint() == fingerprint != Npz(moved, flip=True).fingerprint()
    second = npz(tmp_path, test_images=np.concatenate([IMAGES[:5], IMAGES[50:] // 2]))
    assert second.task == first.task and second.fingerprint() != fingerprint
    assert torch.equal(whole(second.holdout(0.5)[0])[0], whole(first.holdout(0.5)[0])[0])
    assert len(second.test) == 10


def test_arrays_are_resized_as_files_are(tmp_path):
    Image.fromarray(IMAGES[45]).save(tmp_path / "a.png")
    image = whole(npz(tmp_path, {"image_size": 12}).test)[0][0]
    assert np.array_equal((image * 255).round(), Preprocessing(shape=(3, 12, 12)).read(tmp_path / "a.png"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"test_labels": None}, "lacks test_labels"),
        ({"train_labels": LABELS[:44]}, r"train_labels is shaped \(44,\)"),
        ({"train_labels": np.zeros((45, 2, 2))}, "a row of numbers per image"),
        ({"train_labels": LABELS[:45].astype(object)}, "not of objects"),
        ({"train_labels": np.r_[LABELS[:44], 9]}, "'9' has 1"),
        ({"test_labels": LABELS[45:] + 1}, "training set lacks: 3"),
        ({"train_images": IMAGES[:45] * np.nan}, "NaN"),
        ({"train_images": IMAGES[:45].reshape(45, -1)}, "Expected numbers shaped"),
        ({"test_images": IMAGES[:15]}, "Every test image is a copy"),
    ],
)
def test_a_bad_npz_is_named(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        npz(tmp_path, **changes).fingerprint()


def test_imagenet16_keeps_the_first_120_classes(tmp_path):
    data = ImageNet16(samples.write_imagenet16(tmp_path))
    images, labels = whole(data.test)
    assert (data.task.classes, len(data.holdout(0)[0])) == (("1", "2", "120"), 60)
    assert labels.tolist() == [0, 1, 2] * 2 and images.mean((2, 3)).argmax(1).tolist() == [1, 2, 0] * 2
    (tmp_path / "train_data_batch_7").unlink()
    with pytest.raises(InputError, match="train_data_batch_7"):
        ImageNet16(tmp_path).fingerprint()


@pytest.mark.parametrize(("kind", "key"), [(Cifar10, "labels"), (Cifar100, "fine_labels")])
def test_cifar_downloads_once_and_explains_a_failure(tmp_path, monkeypatch, kind, key):
    source = getattr(datasets, kind.source)
    rows = np.random.default_rng(0).integers(0, 256, (4, 3072), np.uint8)
    content = pickle.dumps({"data": rows, key: [0, 1, 0, 1], "names": ["a", "b"]})
    checksum = hashlib.md5(content).hexdigest()
    monkeypatch.setattr(source, "train_list", [["batch", checksum]])
    monkeypatch.setattr(source, "test_list", [["batch", checksum]])
    monkeypatch.setattr(source, "meta", {"filename": "batch", "key": "names", "md5": checksum})

    def offline(*arguments, **options):
        raise URLError("offline")

    def online(*arguments, **options):
        (tmp_path / source.base_folder).mkdir()
        (tmp_path / source.base_folder / "batch").write_bytes(content)

    monkeypatch.setattr(datasets.cifar, "download_and_extract_archive", offline)
    with pytest.raises(InputError, match=f"{tmp_path}.*{source.filename}"):
        kind(tmp_path).fingerprint()
    monkeypatch.setattr(datasets.cifar, "download_and_extract_archive", online)
    assert kind(tmp_path).task.classes == ("a", "b")
    assert np.array_equal((whole(kind(tmp_path / source.base_folder).test)[0] * 255).round().flatten(1), rows)
