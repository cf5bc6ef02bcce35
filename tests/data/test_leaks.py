"""Copies and groups stay in one split."""

import io
import time

import numpy as np
import pytest
import samples
from PIL import Image
from samples import photos, save, splits_of
from sklearn.datasets import load_digits

from lnas.core.errors import InputError
from lnas.data import copies
from lnas.data.folder import Folder
from lnas.data.npz import Npz
from lnas.data.stratify import stratify_groups


def recoded(pixels, kind="JPEG", side=32, **options):
    Image.fromarray(pixels).resize((side, side)).save(file := io.BytesIO(), kind, **options)
    return np.asarray(Image.open(file).convert("RGB").resize(pixels.shape[:2], Image.Resampling.BILINEAR))


def clusters(images):
    return copies.joined(len(images), copies.near_copies(copies.thumbnails(np.moveaxis(images, 3, 1))))


def archive(folder, **arrays):
    np.savez(folder / "a.npz", **arrays)
    return folder / "a.npz"


@pytest.mark.parametrize(
    "how",
    [{"quality": 95}, {"quality": 50}, {"kind": "WEBP"}, {"kind": "GIF"}, {"kind": "PNG", "side": 18}, {"side": 70}],
)
def test_each_copy_is_found_and_nothing_else(how):
    originals = photos(150)
    found = clusters(np.concatenate([originals, [recoded(image, **how) for image in originals]]))
    assert found.tolist() == [*range(150)] * 2


@pytest.mark.parametrize("frame", [0, 4])
def test_handwritten_digits_stay_apart(frame):
    digits = np.pad(load_digits().images, ((0, 0), (frame, frame), (frame, frame)))
    assert len(set(clusters(digits[..., None]))) == 1797


def test_the_search_is_near_linear_and_still_finds_copies_among_many():
    def seconds(count):
        images = np.random.default_rng(0).integers(10, 245, (count, 8, 8, 1))
        images[-200:] = images[:200] + np.random.default_rng(1).integers(-3, 4, (200, 8, 8, 1))
        start, found = time.process_time(), clusters(images)
        assert found.tolist() == [*range(count - 200), *range(200)]
        return time.process_time() - start

    assert seconds(32_000) < 32 * seconds(4_000)  # Comparing all pairs would take 64 times as long.


@pytest.mark.parametrize("source", ["folder", "streamed", "npz"])
def test_memorising_random_labels_scores_chance(tmp_path, source):
    originals, labels = photos(200), np.random.default_rng(0).integers(2, size=200)
    if source == "npz":
        images = np.concatenate([originals, [recoded(image, side=24) for image in originals]])
        data = Npz(archive(tmp_path, train_images=images, train_labels=np.tile(labels, 2)))
    else:
        for number, (image, label) in enumerate(zip(originals, labels, strict=True)):
            save(image, tmp_path / f"{label}/{number}.png")
            save(image, tmp_path / f"{label}/{number + 1000}.jpg", quality=90)
        data = Folder(tmp_path, memory_mb=0 if source == "streamed" else 99)
    (known, answers), *others = map(samples.contents, splits_of(data))
    for images, truth in others:
        distances = np.array([np.square(known - image).mean((1, 2, 3)) for image in images]) ** 0.5
        assert distances.min() > 0.08
        assert (answers[distances.argmin(1)] == truth).mean() == pytest.approx(0.5, abs=0.2)
    assert len(known) + sum(len(truth) for _, truth in others) == 400


def test_a_given_test_split_loses_its_copies_unless_it_is_to_stay_whole(tmp_path):
    images, labels = photos(60), np.arange(60) % 2
    test = np.concatenate([[recoded(image) for image in images[:4]], images[40:]])
    arrays = {"train_images": images[:40], "train_labels": labels[:40], "test_images": test, "test_labels": labels[:24]}
    data, whole = Npz(archive(tmp_path, **arrays)), Npz(tmp_path / "a.npz", drop_copies=False)
    assert (data.test.rows.tolist(), len(whole.test)) == (list(range(4, 24)), 24)
    assert "Left out 4 of 24 test images" in data.warnings[0] and "includes 4 of 24" in whole.warnings[0]


def test_a_picture_under_two_labels_is_named(tmp_path):
    samples.write_files(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(30)], side=32)
    save(Image.open(tmp_path / "a/4.png"), tmp_path / "b/again.jpg")
    data = Folder(tmp_path)
    assert sum(map(len, splits_of(data))) == 31
    assert data.warnings == [
        f"1 picture has more than one label: {tmp_path / 'a/4.png'} (a) and {tmp_path / 'b/again.jpg'} (b)."
    ]


def test_a_small_class_under_a_fixed_camera_is_not_one_picture(tmp_path):
    images = photos(3)[np.arange(30) % 3] + np.random.default_rng(0).normal(0, 3, (30, 32, 32, 3))
    data = Npz(archive(tmp_path, train_images=images.clip(0, 255).astype(np.uint8), train_labels=np.arange(30) % 3))
    assert [len(split) for split in splits_of(data)] == [18, 6, 6]


@pytest.mark.parametrize("groups", ["folder", r"^(\d+)_", r"/p(\d+)/", "person", None])
def test_groups_in_a_folder_stay_together(tmp_path, groups):
    names = sorted(f"{'ab'[n % 2]}/p{n // 6}/{n // 6}_{n}.png" for n in range(72))
    samples.write_files(tmp_path, names)
    heading = "Patient ID" if groups is None else "person"
    rows = [f"file,label,{heading}", *(f"{name},{name[0]},{name.split('/')[1]}" for name in names)]
    (tmp_path / "about.csv").write_text("\n".join(rows))
    splits = splits_of(Folder(tmp_path, groups=groups, level=1, memory_mb=0))
    people = [{split.pixels.paths[row].split("/")[-2] for row in split.rows} for split in splits]
    assert [len(own) for own in people] == [8, 2, 2] and len(set.union(*people)) == 12
    assert [np.bincount(split.labels).tolist() for split in splits] == [[24, 24], [6, 6], [6, 6]]


def test_groups_in_an_archive_are_not_tied_by_their_black_frames(tmp_path):
    images, groups = photos(80, 8), np.arange(80) // 5
    images[::5] = 0
    arrays = {"train_images": images[:70], "train_labels": groups[:70] % 2, "train_groups": groups[:70]}
    arrays |= {"test_images": images[68:] // 2, "test_labels": groups[68:] % 2, "test_groups": groups[68:]}
    train, valid, test = splits_of(Npz(archive(tmp_path, **arrays)))
    assert not set(groups[train.rows]) & set(groups[valid.rows])
    assert (len(train), len(valid), test.rows.tolist()) == (50, 20, list(range(2, 12)))


@pytest.mark.parametrize("seed", range(20))
def test_mixed_groups_leave_every_class_in_training(seed):
    rng = np.random.default_rng(seed)
    labels, groups = rng.geometric(0.4, 80) - 1, rng.integers(15, size=80)
    stays, held = stratify_groups(labels, groups, 0.3, 1, rng)
    assert sorted([*stays, *held]) == list(range(80)) and len(held)
    assert not set(groups[stays]) & set(groups[held]) and set(labels[stays]) == set(labels)


@pytest.mark.parametrize(("groups", "message"), [("patient", "misses"), ("(", "has an error"), ("png", "'a' has 1")])
def test_a_rule_for_groups_that_does_not_fit_is_refused(tmp_path, groups, message):
    samples.write_files(tmp_path, [f"{'ab'[n % 2]}/{n}.png" for n in range(12)])
    with pytest.raises(InputError, match=message):
        Folder(tmp_path, groups=groups).fingerprint()
