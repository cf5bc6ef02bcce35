"""Small data sets in their published formats. Each writer returns the value for `data.path` or `evaluator.path`."""

import bz2
import json
import pickle
import shutil
from collections import OrderedDict, defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.sparse import csr_matrix

NATS_CELLS = [
    "|nor_conv_3x3~0|+|none~0|skip_connect~1|+|none~0|none~1|nor_conv_1x1~2|",
    "|skip_connect~0|+|none~0|avg_pool_3x3~1|+|none~0|none~1|nor_conv_3x3~2|",
    "|none~0|+|none~0|none~1|+|none~0|none~1|none~2|",
]
UNTIDY_CLASSES = ("avión", "big cat", "dog")


def picture(label, rng, height=32, width=32):
    """Noise that is brighter in the channel of its class, so that there is something to learn. uint8 (H, W, 3)."""
    pixels = rng.integers(0, 100, (height, width, 3))
    pixels[..., label % 3] += 150
    return pixels.astype(np.uint8)


def write_ppi(folder, graphs=(20, 2, 2), nodes=12):
    """Rings of `nodes` nodes with 50 features and 121 labels. Label j is set where feature j % 50 is positive."""
    raw, rng = Path(folder, "PPI", "raw"), np.random.default_rng(0)
    raw.mkdir(parents=True)
    first = 1
    for split, count in zip(("train", "valid", "test"), graphs, strict=True):
        ring = [(g * nodes + i, g * nodes + (i + 1) % nodes) for g in range(count) for i in range(nodes)]
        links = [{"source": a, "target": b} for edge in ring for a, b in (edge, edge[::-1])]
        graph = {"directed": True, "multigraph": False, "graph": {}, "links": links}
        graph["nodes"] = [{"id": node} for node in range(count * nodes)]
        (raw / f"{split}_graph.json").write_text(json.dumps(graph))
        features = rng.normal(size=(count * nodes, 50))
        np.save(raw / f"{split}_feats.npy", features)
        np.save(raw / f"{split}_labels.npy", (features[:, np.arange(121) % 50] > 0).astype(np.int64))
        np.save(raw / f"{split}_graph_id.npy", np.repeat(np.arange(first, first + count), nodes))
        first += count
    return Path(folder)


def write_cora(folder, classes=3, features=12, train=30, test=60):
    """Planetoid's pickles, whose format fixes 500 validation nodes. Node i has class and feature i % classes."""
    raw, rng = Path(folder, "Cora", "raw"), np.random.default_rng(0)
    raw.mkdir(parents=True)
    known = train + 500
    count = known + test
    labels = np.arange(count) % classes
    x = (rng.random((count, features)) < 0.2).astype(np.float32)
    x[np.arange(count), labels] = 1
    y = np.eye(classes, dtype=np.int32)[labels]
    order = rng.permutation(np.arange(known, count))
    graph = defaultdict(list, {i: [(i + classes) % count, (i - classes) % count] for i in range(count)})
    parts = {"x": csr_matrix(x[:train]), "allx": csr_matrix(x[:known]), "tx": csr_matrix(x[order]), "graph": graph}
    for name, content in (parts | {"y": y[:train], "ally": y[:known], "ty": y[order]}).items():
        (raw / f"ind.cora.{name}").write_bytes(pickle.dumps(content, protocol=2))
    (raw / "ind.cora.test.index").write_text("".join(f"{node}\n" for node in order))
    return Path(folder)


def write_imagenet(folder, classes=3, train=8, val=2):
    """JPEG files of mixed sizes in train/<synset>/ and val/<synset>/."""
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for label in range(classes):
            parent = Path(folder, split, f"n{1440764 + label:08d}")
            parent.mkdir(parents=True)
            for number in range(count):
                image = Image.fromarray(picture(label, rng, *rng.integers(40, 80, 2)))
                image.save(parent / f"{parent.name}_{number}.JPEG")
    return Path(folder)


def write_imagenet16(folder, labels=(1, 2, 120, 121, 1000), repeats=2):
    """Eleven pickles, each with `repeats` images of every label. Labels above 120 are not of ImageNet16-120."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for name in [f"train_data_batch_{number}" for number in range(1, 11)] + ["val_data"]:
        numbers = list(labels) * repeats
        rows = np.stack([picture(label, rng, 16, 16).transpose(2, 0, 1).ravel() for label in numbers])
        entry = {"data": rows, "labels": numbers, "mean": rows.mean(0)}
        Path(folder, name).write_bytes(pickle.dumps(entry, protocol=2))
    return Path(folder)


def write_nats(folder, cells=NATS_CELLS):
    """A `-simple` folder. Accuracy is the data set's base, +1 on test, -20 after 12 epochs, -(index % 20), ±0.5."""
    Path(folder).mkdir(parents=True, exist_ok=True)

    def save(name, content):
        Path(folder, f"{name}.pickle.pbz2").write_bytes(bz2.compress(pickle.dumps(content, protocol=3)))

    save("meta", {"meta_archs": cells, "total_archs": len(cells), "arch2infos": None, "evaluated_indexes": set()})
    bases = {
        "cifar10-valid": {"x-valid": 90, "ori-test": 85},
        "cifar10": {"ori-test": 91},
        "cifar100": {"x-valid": 70, "x-test": 71, "ori-test": 65},
        "ImageNet16-120": {"x-valid": 45, "x-test": 46, "ori-test": 42},
    }
    for index, cell in enumerate(cells):
        record = OrderedDict()
        for epochs, loss in ((12, 20), (200, 0)):
            results = {}
            for dataset, splits in bases.items():
                for seed, noise in ((777, -0.5), (888, 0.5)):
                    scores = {f"{name}@{epochs - 1}": base - loss - index % 20 + noise for name, base in splits.items()}
                    scores |= {f"{name}@0": 10.0 for name in splits}
                    results[dataset, seed] = {"epochs": epochs, "params": np.float64(0.1), "eval_acc1es": scores}
            record[str(epochs)] = {"arch_index": index, "arch_str": cell, "all_results": results}
        save(f"{index:06d}", record)
    return Path(folder)


def write_untidy(folder, per_class=12):
    """Class folders with every kind of file, `per_class` distinct images and two copies in each, and some litter."""
    rng = np.random.default_rng(0)
    kinds = [("RGB", "JPG"), ("L", "png"), ("RGBA", "PNG"), ("P", "gif"), ("CMYK", "jpeg"), ("I;16", "Tif")]
    sizes = [(30, 30), (33, 47), (40, 24), (32, 32), (31, 29)]
    for label, name in enumerate(UNTIDY_CLASSES):
        parent = Path(folder, name)
        (parent / "more photos").mkdir(parents=True)
        for number in range(per_class):
            mode, extension = kinds[number % len(kinds)]
            pixels = picture(label, rng, *sizes[number % len(sizes)])
            deep = Image.fromarray(pixels[..., 0].astype(np.uint16) * 257)
            image = deep if mode == "I;16" else Image.fromarray(pixels).convert(mode)
            exif = Image.Exif()
            exif[0x0112] = 6
            image.save(parent / f"fotografía {number}.{extension}", **({"exif": exif} if mode == "RGB" else {}))
        shutil.copy(parent / "fotografía 0.JPG", parent / "more photos" / "copy.jpg")
        with Image.open(parent / "fotografía 1.png") as image:
            image.save(parent / "the same as a bitmap.bmp")
        for litter in (".DS_Store", "._fotografía 0.JPG", "Thumbs.db", "notes.txt"):
            (parent / litter).write_bytes(b"not an image")
    for litter in ("__MACOSX", ".ipynb_checkpoints"):
        Path(folder, litter).mkdir()
        Path(folder, litter, "a.jpg").write_bytes(b"not an image")
    return Path(folder)


QUIET = "progress=false export.pt2=false export.report=false hardware=cpu"
SEARCH = (
    f"{QUIET} space.channels=4 space.cells=3 data.batch_size=16 trainer.max_epochs=2 trainer.limit_train_batches=2 "
    "shapley.permutations=2 search.valid_fraction=0.2"
)
RETRAIN = "retrain.epochs=1 retrain.channels=4 retrain.cells=3 retrain.subsample=0.2"
TINY = f"{SEARCH} {RETRAIN}"
QUICK = {"progress": False, "export": {"pt2": False, "report": False}, "hardware": {"accelerator": "cpu"}}


def tiny_search(data, **changes):
    """TINY in the NAS-Bench-201 space, from Python."""
    import lnas
    from lnas.spaces.nb201 import NB201Space

    settings = QUICK | {
        "space": NB201Space(channels=4, cells=3),
        "method": lnas.ShapleyNas(permutations=2),
        "trainer": {"max_epochs": 2, "limit_train_batches": 2},
        "search": {"valid_fraction": 0.2},
        "retrain": {"epochs": 1, "channels": 4, "cells": 3, "subsample": 0.2},
    }
    return lnas.search(data, **settings | changes | {"hardware": QUICK["hardware"] | changes.get("hardware", {})})


def stored_run(name, folder):
    """As release 0.2 wrote it."""
    shutil.unpack_archive(Path(__file__).parent / "stored" / f"{name}.tar.xz", folder / name, filter="data")
    return folder / name


def write_npz(path, shape=(8, 8, 3), classes=3, count=60):
    rng, labels = np.random.default_rng(0), np.arange(count) % classes
    images = np.stack([picture(label, rng, *shape[:2])[..., : shape[2]] for label in labels])
    np.savez(path, train_images=images[12:], train_labels=labels[12:], test_images=images[:12], test_labels=labels[:12])
    return Path(path)


def write_table(path):
    """All NAS-Bench-201 cells, each scored by a sum of random worths of its edges. The test column ranks in reverse."""
    names = ["none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3"]
    rng, lines = np.random.default_rng(0), ["arch,valid_200,valid_12,test_200"]
    worths = rng.uniform(0, 15, (6, 5))
    for choice in np.ndindex((5,) * 6):
        cell = "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|".format(*(names[index] for index in choice))
        score = 5 + worths[range(6), choice].sum()
        lines.append(f"{cell},{score:.4f},{np.clip(score * 0.7 + rng.normal(0, 3), 2, 99):.4f},{100 - score:.4f}")
    Path(path).write_text("\n".join(lines))
    return Path(path)


def photos(count, side=32, seed=0):
    """Distinct smooth pictures with some fine texture. uint8 (N, side, side, 3)."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(40, 216, (count, 5, 5, 1)) + rng.integers(-25, 25, (count, 5, 5, 3))
    smooth = [
        Image.fromarray(image.astype(np.uint8)).resize((side, side), Image.Resampling.BICUBIC) for image in coarse
    ]
    return (np.stack(smooth) + rng.normal(0, 6, (count, side, side, 1))).clip(0, 255).astype(np.uint8)


def save(pixels, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return Path(path)


def write_files(root, names, side=12):
    """A distinct picture under each name."""
    for name, pixels in zip(names, photos(len(names), side), strict=True):
        save(pixels, Path(root, name))
    return Path(root)


def write_digits(root, count=400, frame=0):
    """Grey PNG files of `count` zeros, ones and twos in train/<word>/ and test/<word>/, within a black frame."""
    from sklearn.datasets import load_digits

    digits = load_digits(n_class=3)
    for number, (image, label) in enumerate(zip(digits.images[:count], digits.target, strict=False)):
        folder = Path(root, "train" if number % 5 else "test", ("zero", "one", "two")[label])
        save(np.pad((image * 255 / 16).round().astype(np.uint8), frame), folder / f"{number}.png")
    return Path(root)


def splits_of(data, fraction=0.25):
    return [*data.holdout(fraction), data.test]


def contents(split):
    """(images from 0 to 1, labels), as evaluation sees them."""
    return tuple(part.numpy() for part in split.batch(np.arange(len(split)), "cpu"))


def recipe(name):
    """A function of docs/serving.md, as it stands there."""
    page = (Path(__file__).parents[1] / "docs" / "serving.md").read_text(encoding="utf-8")
    (code,) = [block.split("```")[0] for block in page.split("```python")[1:] if f"def {name}(" in block]
    exec(code, scope := {})
    return scope[name]


def problem_of(folder):
    """The data, space and settings of a stored run."""
    from lnas.runs import build, config
    from lnas.runs.request import Request

    return build.prepare(Request(config.load(folder), folder, resumes=True))[1]


def write_timm(folder, name, **arguments):
    """A model of timm's as the hub lays it out, with seeded random weights."""
    import timm
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = timm.create_model(name, **arguments)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):  # timm starts some scales at zero, which would hide a branch.
            torch.nn.init.uniform_(norm.weight, 0.5, 1.5)
            torch.nn.init.uniform_(norm.bias, -0.5, 0.5)
    folder.mkdir(parents=True)
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": {"license": "cc0-1.0"}}
    (folder / "config.json").write_text(json.dumps(config))
    return model.eval()
