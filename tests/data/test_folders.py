import shutil
import unicodedata

import numpy as np
import pytest
import samples
import torch
from PIL import Image
from torchvision import transforms

from lnas.core.errors import InputError
from lnas.data.batches import CPU, Batches
from lnas.data.files import find_images
from lnas.data.folder import Folder
from lnas.data.imagenet import ImageNet, random_box
from lnas.data.preprocessing import Preprocessing


@pytest.fixture
def untidy(tmp_path):
    return samples.write_untidy(tmp_path / "photos")


def pictures(split):
    return {image.numpy().tobytes() for image in split.batch(np.arange(len(split)), CPU)[0]}


def fill(root, *folders, count=4, mode="RGB", side=10):
    rng = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True)
        for number in range(count):
            Image.fromarray(samples.picture(0, rng, side, side)).convert(mode).save(root / folder / f"{number}.png")
    return root


def test_an_untidy_folder(untidy):
    task = Folder(untidy).task
    assert (task.classes, task.shape) == (samples.UNTIDY_CLASSES, (3, 31, 31))
    assert len(find_images(untidy)) == 3 * 14


@pytest.mark.parametrize("seed", range(4))
def test_copies_never_straddle_splits(untidy, seed):
    shutil.copy(untidy / "dog" / "fotografía 2.PNG", untidy / "big cat" / "mislabelled.png")
    data = Folder(untidy, seed=seed)
    splits = [*data.holdout(0.5), data.test]
    assert sum(map(len, splits)) == 43
    assert sum(len(pictures(split)) for split in splits) == len(set.union(*map(pictures, splits))) == 36


def test_streaming_gives_the_same_batches(untidy):
    kept, streamed = Folder(untidy), Folder(untidy, memory_mb=0)
    splits = [data.holdout(0)[0] for data in (kept, streamed)]
    assert [split.streaming for split in splits] == [False, True]
    assert kept.fingerprint() == streamed.fingerprint()
    torch.testing.assert_close(*(list(Batches(split, 8, train=True)) for split in splits), rtol=0, atol=0)


def test_all_corrupt_files_are_named_at_once(untidy):
    (untidy / "dog" / "empty.jpg").touch()
    (untidy / "dog" / "half.png").write_bytes((untidy / "dog" / "fotografía 2.PNG").read_bytes()[:400])
    with pytest.raises(InputError, match=r"(?s)2 of the 44.*empty\.jpg.*half\.png"):
        Folder(untidy, memory_mb=0).fingerprint()


def test_a_small_class_is_named(untidy):
    with pytest.raises(InputError, match="'rare' has 2"):
        Folder(fill(untidy, "rare", count=2)).fingerprint()


def test_split_folders_in_any_spelling(tmp_path):
    decomposed = unicodedata.normalize("NFD", "é")
    fill(tmp_path, "Train/a", "Train/é", "VAL/A", f"VAL/{decomposed}", "test/é", mode="L", side=100)
    shutil.copy(tmp_path / "Train/a/0.png", tmp_path / "test/é/leak.png")
    data = Folder(tmp_path)
    assert (data.task.classes, data.task.shape) == (("a", "é"), (1, 64, 64))
    assert [len(split) for split in data.holdout(0.5)] == [8, 8]
    assert data.test.batch(np.arange(len(data.test)), CPU)[1].tolist() == [1] * 4


def test_a_class_may_be_called_train(tmp_path):
    assert Folder(fill(tmp_path, "car", "train")).task.classes == ("car", "train")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["a"], "only a"),
        (["train", "test"], "a folder for each class"),
        (["train/a", "train/b", "test/c"], "train lacks: c"),
        (["a", "b", "test/a", "test/b"], "mixes the split folder test"),
    ],
)
def test_a_bad_layout_is_explained(tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        Folder(fill(tmp_path, *folders)).fingerprint()


@pytest.mark.parametrize(
    ("mode", "colour", "extension", "expected"),
    [
        ("I;16", 100 * 257, "png", [100] * 3),
        ("F", 0.2, "tif", [51] * 3),
        ("CMYK", (255, 0, 0, 0), "tif", [0, 255, 255]),
        ("RGBA", (255, 0, 0, 0), "png", [128] * 3),
        ("LA", (7, 255), "png", [7] * 3),
        ("P", (10, 20, 30), "png", [10, 20, 30]),
    ],
)
def test_colours_of_each_mode(tmp_path, mode, colour, extension, expected):
    Image.new(mode, (5, 7), colour).save(tmp_path / f"a.{extension}")
    image = Preprocessing(shape=(3, 4, 6)).read(tmp_path / f"a.{extension}")
    assert image.shape == (3, 4, 6) and image[:, 0, 0].tolist() == expected


def test_a_large_rotated_photo(tmp_path):
    photo, exif = Image.new("L", (4000, 3000)), Image.Exif()
    photo.paste(255, (0, 0, 2000, 3000))
    exif[0x0112] = 6  # To be shown turned clockwise, which brings the left half to the top.
    photo.save(tmp_path / "a.jpg", exif=exif)
    (image,) = Preprocessing(shape=(1, 16, 16)).read(tmp_path / "a.jpg")
    assert image[:7].min() > 250 and image[9:].max() < 5


def test_imagenet_decodes_nothing_before_a_batch_asks(tmp_path):
    samples.write_imagenet(tmp_path)
    find_images(tmp_path / "train")[0].write_bytes(b"damaged")
    data = ImageNet(tmp_path, image_size=32)
    train, _ = data.holdout(0)
    assert (data.task.shape, len(train), len(data.test)) == ((3, 32, 32), 24, 6)
    assert [len(split) for split in data.holdout(0.25, 0.5)] == [9, 3]
    first, again, other = (train.batch(np.arange(1, 24), CPU, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert torch.equal(first[0], again[0]) and not torch.equal(first[0], other[0])
    assert torch.equal(first[0].mean((2, 3)).argmax(1), first[1])
    with pytest.raises(InputError, match=r"_0\.JPEG"):
        list(Batches(train, 8, train=False))


def test_imagenet_crops_as_torchvision_does(tmp_path):
    path = find_images(samples.write_imagenet(tmp_path) / "val")[0]
    photo = Image.fromarray(samples.picture(0, np.random.default_rng(0), 64, 96))
    photo.save(path, "PNG")
    expected = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(28), transforms.ToTensor()])(photo)
    actual = ImageNet(tmp_path, image_size=28).test.batch(np.array([0]), CPU)[0][0]
    torch.testing.assert_close(actual, expected, atol=1.1 / 255, rtol=0)

    rng, photo = np.random.default_rng(0), Image.new("L", (500, 375))
    torch.manual_seed(0)
    ours = np.array([random_box(500, 375, rng) for _ in range(1000)])
    theirs = np.array([transforms.RandomResizedCrop.get_params(photo, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(1000)])
    np.testing.assert_allclose((ours[:, 2:] - ours[:, :2]).mean(0), theirs[:, [3, 2]].mean(0), rtol=0.05)
