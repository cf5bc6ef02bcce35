"""From a file to a tensor: bands, depth, shape, memory, and the recipes of docs/serving.md."""

import json
import subprocess
import sys
import time
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import samples
import tifffile
import torch
from PIL import Image
from samples import contents, photos, recipe, save

from lnas.core import memory
from lnas.core.errors import InputError
from lnas.data.depth import Depth
from lnas.data.folder import Folder
from lnas.data.npz import Npz
from lnas.data.preprocessing import Preprocessing
from lnas.data.table import Table

LABELS = np.arange(24) % 2


def noise(bands, height=9, width=12):
    """Each band of each image reaches 0 and 255."""
    images = np.random.default_rng(0).integers(0, 256, (24, height, width, bands), np.uint8)
    images[:, 0, 0], images[:, 0, 1] = 0, 255
    return images


def archive(folder, images, kind=Npz, **options):
    arrays = {"train_images": images[:16], "train_labels": LABELS[:16]}
    np.savez(folder / "a.npz", **arrays, test_images=images[16:], test_labels=LABELS[16:])
    return kind(folder / "a.npz", **options)


def files(folder, images, write, suffix, **options):
    for number, image in enumerate(images):
        path = folder / ("train" if number < 16 else "test") / str(number // 4 % 2) / f"{number:02}.{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path, image)
    return Folder(folder, **options)


def levels(data):
    return (contents(data.test)[0] * 255).round().transpose(0, 2, 3, 1)


def stored(preprocessing):
    return Preprocessing.from_json(json.loads(json.dumps(preprocessing.to_json())))


def with_opencv(path, image):
    cv2.imwrite(str(path), image[..., [2, 1, 0, 3][: image.shape[2]]] if image.shape[2] > 1 else image)


@pytest.mark.parametrize("bands", [2, 4, 6, 13])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_every_band_of_an_archive_is_a_channel(tmp_path, bands, order):
    images = noise(bands, 8, 8)
    assert np.array_equal(levels(archive(tmp_path, images.transpose(order))), images[16:])
    expected = [
        Image.fromarray(images[16, ..., band]).resize((6, 5), Image.Resampling.BILINEAR) for band in range(bands)
    ]
    assert np.array_equal(levels(archive(tmp_path, images.transpose(order), image_size=[5, 6]))[0], np.dstack(expected))


@pytest.mark.parametrize(
    ("bands", "scale", "suffix", "write"),
    [
        (4, np.uint8(1), "png", with_opencv),
        (4, np.uint8(1), "tif", tifffile.imwrite),
        (1, np.uint16(16), "png", with_opencv),
        (3, np.uint16(16), "png", with_opencv),
        (3, np.uint16(257), "png", with_opencv),
        (3, np.uint16(4), "tif", tifffile.imwrite),
        (1, np.float64(0.3), "tif", lambda path, image: tifffile.imwrite(path, image[..., 0])),
        (6, np.uint16(16), "tif", lambda path, image: tifffile.imwrite(path, image, planarconfig="contig")),
        (5, np.float32(-2.5), "tif", lambda path, image: tifffile.imwrite(path, image.transpose(2, 0, 1))),
        (2, np.int16(7), "npy", np.save),
    ],
)
def test_files_keep_their_bands_and_their_depth(tmp_path, bands, scale, suffix, write):
    images = noise(bands)
    data = files(tmp_path, images * scale, write, suffix)
    expected = images[16:] if scale > 0 else 255 - images[16:]
    assert np.array_equal(levels(data), expected)
    served = stored(data.preprocessing).read(tmp_path / f"test/0/16.{suffix}", strict=True)
    assert np.array_equal(served.transpose(1, 2, 0), expected[0])


def test_a_cut_out_is_not_a_fourth_band(tmp_path):
    images = noise(4)
    images[..., 3] = 255 * (images[..., 3] > 127)
    assert np.array_equal(
        levels(files(tmp_path, images, with_opencv, "png")), np.where(images[..., 3:], images[..., :3], 128)[16:]
    )
    assert np.array_equal(levels(Folder(tmp_path, channels=4)), images[16:])


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.uint16) * 16,
        lambda x: x.astype(np.int16) * 8 - 1000,
        lambda x: (x / 255 - (0.5, 0.4, 0.3)) / (0.2, 0.3, 0.25),
        lambda x: x * (1e-5, 1, 1e4),
        lambda x: np.asfortranarray(x / 127.5 - 1),
    ],
)
def test_the_exports_scale_as_training_did(tmp_path, convert):
    images = noise(3)
    data = archive(tmp_path, convert(images))
    assert np.array_equal(levels(data), images[16:])
    preprocessing = stored(data.preprocessing)
    given = torch.from_numpy(convert(images)[16:] / preprocessing.depth.divisor).float().permute(0, 3, 1, 2)
    np.testing.assert_allclose(preprocessing.entrance()(given), contents(data.test)[0], atol=1e-6)


def test_a_few_hot_pixels_do_not_flatten_the_rest(tmp_path):
    images = noise(1, 32, 32).astype(np.uint16) + 3000
    images[3, 5, 5] = 65535
    assert np.corrcoef(levels(archive(tmp_path, images)).ravel(), images[16:].ravel())[0, 1] > 0.999


@pytest.mark.parametrize(
    ("training", "given", "message"),
    [
        (noise(1), noise(1).astype(np.uint16) * 16, "run from 0 to 4080"),
        (noise(1) * 1.0, noise(1) / 255, "run from 0 to 1"),
        (noise(1) / 255, noise(1) * 1.0, "run from 0 to 255"),
        (noise(1) ** 1.5, noise(1), "it has 8 bits"),
        (noise(6), noise(3), "3 bands, not 6"),
    ],
)
def test_a_file_on_another_scale_is_refused(tmp_path, training, given, message):
    np.save(tmp_path / "b.npy", given[0])
    with pytest.raises(InputError, match=message):
        archive(tmp_path, training).preprocessing.read(tmp_path / "b.npy", strict=True)


@pytest.mark.parametrize(("size", "shape"), [((8, 64), (8, 64)), ((30, 40), (30, 40)), ((256, 64), (128, 32))])
def test_images_keep_their_shape(tmp_path, size, shape):
    images = noise(3, *size)
    assert files(tmp_path / "a", images, with_opencv, "png").task.shape == (3, *shape)
    assert archive(tmp_path, images, Folder).task.shape == (3, *shape)
    assert Folder(tmp_path / "a", image_size=[8, 20]).task.shape == (3, 8, 20)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mistyped_exif_tag_costs_neither_the_photo_nor_its_orientation(tmp_path, orientation):
    exif, pixels = Image.Exif(), noise(3)[0]
    exif[0x0112], exif[0x010F] = orientation, "a maker"
    # The maker's text is filed under the tag of the resolution, which should be a fraction.
    mistyped = exif.tobytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    expected = cv2.imread(str(save(pixels, tmp_path / "clean.png", exif=exif)))[..., ::-1].transpose(2, 0, 1)
    preprocessing = Preprocessing(shape=expected.shape, depth=Depth(black=(0,), white=(65535,)))
    assert np.array_equal(preprocessing.read(save(pixels, tmp_path / "a.png", exif=mistyped)), expected)
    tifffile.imwrite(tmp_path / "a.tif", pixels * np.uint16(257), extratags=[(0x0112, "H", 1, orientation)])
    assert np.array_equal(preprocessing.read(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize("shape", [(3, 16, 16), (1, 8, 24), (3, 64, 64)])
@pytest.mark.parametrize("crop", [None, 0.875])
@pytest.mark.parametrize(("name", "side"), [("a.png", 20), ("a.png", 211), ("a.jpg", 30), ("a.jpg", 500)])
def test_the_documented_recipes_give_the_same_pixels(tmp_path, shape, crop, name, side):
    exif, preprocessing = Image.Exif(), Preprocessing(shape=shape, centre_crop=crop, depth=Depth())
    exif[0x0112] = 6
    path = save(photos(1, side)[0, : side * 3 // 4], tmp_path / name, exif=exif)
    expected, about = preprocessing.read(path)[None], preprocessing.to_json()
    np.testing.assert_allclose(recipe("with_pillow")(path, about) * 255, expected, atol=1e-3)
    np.testing.assert_allclose(recipe("with_opencv")(path, about) * 255, expected, atol=6 if side == 500 else 2)


@pytest.mark.parametrize(("name", "bands"), [("with_pillow", 1), ("with_opencv", 1), ("with_opencv", 3)])
def test_the_documented_recipes_serve_deep_files(tmp_path, name, bands):
    data = files(tmp_path, noise(bands) * np.uint16(16), with_opencv, "png", image_size=6)
    given = recipe(name)(tmp_path / "test/0/16.png", data.preprocessing.to_json())
    inputs = data.preprocessing.entrance()(torch.from_numpy(given))
    np.testing.assert_allclose(inputs[0], contents(data.test)[0][0], atol=1.01 / 255)


def test_an_archive_is_read_in_pieces(tmp_path):
    images = np.zeros((24, 1000, 1000), np.float64)
    images[:, :100] = np.random.default_rng(0).random((24, 10, 10)).repeat(10, 1).repeat(100, 2)
    data = archive(tmp_path, np.concatenate([images[:, :500], images[:, :500, ::-1]], 1), image_size=20)
    tracemalloc.start()
    shape, peak = data.task.shape, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shape == (1, 20, 20) and peak < 0.6 * images.nbytes


def test_an_archive_beyond_the_memory_is_refused_by_its_header(tmp_path):
    np.savez(tmp_path / "a.npz", train_labels=np.arange(100_000) % 2)
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as file, file.open("train_images.npy", "w") as entry:
        header = {"descr": "<f4", "fortran_order": False, "shape": (100_000, 4096, 4096, 3)}
        np.lib.format.write_array_header_1_0(entry, header)
    with pytest.raises(InputError, match=r"100,000 images of 3 × 4096 × 4096 would take 4687\.5 GiB.*image_size"):
        Npz(tmp_path / "a.npz").fingerprint()


def test_a_folder_beyond_the_memory_is_streamed_to_the_same_result(tmp_path, monkeypatch):
    kept = files(tmp_path, noise(3, 64, 64), with_opencv, "png")
    monkeypatch.setattr("lnas.data.folder.NORMALISATION_SAMPLE", 4)
    fingerprint = kept.fingerprint()
    monkeypatch.setattr(memory, "available", lambda: 200_000)
    assert Folder(tmp_path).test.streaming and not kept.test.streaming
    assert Folder(tmp_path).fingerprint() == fingerprint


def test_large_pictures_take_turns_and_one_beyond_the_memory_is_refused(tmp_path, monkeypatch):
    path, read = save(Image.new("RGB", (2000, 1500), "white"), tmp_path / "a.png"), Preprocessing(shape=(3, 8, 8)).read
    real, spans = Preprocessing.from_picture, []

    def timed(*arguments):
        start, result = time.perf_counter(), real(*arguments)
        spans.extend([start, time.perf_counter()])
        return result

    monkeypatch.setattr(Preprocessing, "from_picture", timed)
    monkeypatch.setattr(memory, "available", lambda: 30_000_000)
    with ThreadPoolExecutor(4) as pool:
        assert np.min(list(pool.map(read, [path] * 4))) == 255
    assert spans == sorted(spans)
    monkeypatch.setattr(memory, "available", lambda: 10_000_000)
    with pytest.raises(InputError, match=r"a\.png .* would take 23 MiB"):
        read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="The limit is only read on Linux.")
def test_free_memory_respects_a_cap():
    code = (
        "import psutil, resource; from lnas.core import memory;"
        "resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, -1));"
        "print(memory.available())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(10**8, rel=0.1)


@pytest.mark.parametrize("name", ["NATS-tss-v1_0-3ffb9.pickle.pbz2", "NAS-Bench-201-v1_1-096897.pth"])
def test_a_benchmark_in_one_pickle_names_the_download_to_take(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x80\x02")
    with pytest.raises(InputError, match=r"NATS-tss-v1_0-3ffb9-simple\.tar"):
        Table(tmp_path / name, "cifar10_valid_acc_200")
    with pytest.raises(InputError, match="to its folder"):
        Table(samples.write_nats(tmp_path) / "meta.pickle.pbz2", "cifar10_valid_acc_200")
