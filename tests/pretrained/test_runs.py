import shutil

import huggingface_hub
import numpy as np
import pytest
import pytorch_lightning as pl
import samples
import torch
from torchvision.datasets import ImageFolder

import lnas
from lnas.data.sources import as_data

MODEL = {"channels": [8, 16, 24, 32], "layers": [1, 1, 1, 1]}
SMALL = "space.sides=[32] space.search_side=32 shapley.permutations=2 progress=false hardware=cpu"


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


@pytest.fixture
def weights(tmp_path):
    samples.write_timm(tmp_path / "weights", "resnet18", **MODEL)
    return tmp_path / "weights"


def colours(count=90):
    rng, labels = np.random.default_rng(0), np.arange(count) % 3
    return (rng.integers(150, size=(count, 12, 12, 3)) + 100 * np.eye(3)[labels, None, None]).astype(np.uint8), labels


def search(weights, folder, data=None, **changes):
    space = lnas.PretrainedSpace(model=str(weights), sides=(32,), search_side=32, frozen=0.8)
    quiet = {"progress": False, "export": {"pt2": False, "report": False}, "hardware": {"accelerator": "cpu"}}
    settings = quiet | {"budget": {"params": "25k"}, "retrain": {"epochs": 2}, "compile": False}
    settings["method"] = lnas.ShapleyNas(permutations=2, batch_size=4)
    return lnas.search(data or colours(), space, folder=folder, **settings | changes)


def test_the_command_cuts_trains_reports_and_serves_without_its_source(cli, tmp_path, weights):
    images, labels = colours()
    np.savez(tmp_path / "a.npz", train_images=images, train_labels=labels)
    run = cli(
        f"experiment=shapley_pretrained {SMALL} space.model={weights} space.frozen=0.8 data=npz data.path=a.npz",
        "budget.params=25k retrain.epochs=3 compile=true export.onnx=false",
    )
    result = run.result
    assert result["test"] > 0.9
    assert 15_000 < result["params"] <= 25_000
    scores = {trial["architecture"]: trial["score"] for trial in result["screen"]}
    assert len(scores) > 1
    assert scores[result["architecture"]] == max(scores.values())
    page = (run.folder / "report.html").read_text("utf-8")
    assert all(word in page for word in ("cc0-1.0", "model.safetensors", "layer2.0.conv1", "weaker half"))

    shutil.rmtree(weights)
    loaded, inputs = lnas.load(run.folder), torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    assert np.mean(loaded.predict(images) == labels) > 0.9
    assert all(weight.requires_grad for weight in loaded.model.parameters())
    assert torch.allclose(torch.export.load(run.folder / "model.pt2").module()(inputs), loaded.model(inputs), atol=1e-3)
    assert cli(f"reuse={run.folder} budget.params=12k retrain.epochs=0").result["params"] <= 12_000


class Interrupt(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch:
            raise KeyboardInterrupt


def test_a_resumed_run_ends_with_the_same_weights_and_its_frozen_blocks_unchanged(tmp_path, weights):
    from safetensors.torch import load_file

    whole, first = search(weights, tmp_path / "whole"), load_file(weights / "model.safetensors")["conv1.weight"]
    with pytest.raises(KeyboardInterrupt):
        search(weights, tmp_path / "cut", callbacks=[Interrupt()])
    shutil.rmtree(weights)
    resumed, expected = lnas.resume(tmp_path / "cut", colours()).model.state_dict(), whole.model.state_dict()
    assert all(torch.equal(resumed[name], tensor) for name, tensor in expected.items())
    assert torch.equal(expected["stem.layers.0.body.conv1.weight"], first)


@pytest.mark.parametrize(
    "method",
    [lnas.DivsEvolution(queries=3, proxy_epochs=1), lnas.DivsPnas(queries=3, proxy_epochs=1, surrogate_steps=2)],
    ids=lambda method: method.title,
)
def test_a_candidate_method_has_the_plain_cut_among_its_candidates(tmp_path, weights, method):
    result = search(weights, tmp_path / "run", method=method, retrain={"epochs": 0})
    plain = "pretrained: layers 1=px32(0) 2=after_layer2_0(1) 3=c64(2) 4=c8(3) 5=c8(4) 6=c16(5) 7=c16(6) 8=c24(7)"
    assert any(str(each).startswith(plain) for each in result.trials.architecture)
    assert result.params <= 25_000


def test_grey_oblong_images_are_regressed(tmp_path, weights):
    rng = np.random.default_rng(0)
    levels = rng.uniform(20, 200, 120)
    images = (levels[:, None, None] + rng.integers(30, size=(120, 10, 24))).astype(np.uint8)
    result = search(weights, tmp_path / "run", (images, levels / 10))
    assert (result.task, result.pretrained.sides) == ("regression", (32, 48))
    assert result.test > 0.7


def test_photos_are_read_at_the_size_that_the_space_can_use(tmp_path):
    photos, labels = np.random.default_rng(0).integers(256, size=(12, 150, 150, 3), dtype=np.uint8), [0, 1] * 6
    for number, (photo, label) in enumerate(zip(photos, labels, strict=True)):
        samples.save(photo, tmp_path / str(label) / f"{number}.png")
    for source in ((photos, labels), tmp_path, ImageFolder(tmp_path)):
        data = as_data(source)
        assert data.task.shape == data.up_to(128).up_to(None).task.shape == (3, 64, 64)
        assert data.up_to(128).task.shape == (3, 128, 128)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("", ["could not be downloaded", "huggingface.co/timm/mobilenetv2_100.ra_in1k", "space.model"]),
        ("space.model=mobilenetv2_100.ra_in1", ["no such pretrained model", "mobilenetv2_100.ra_in1k"]),
        ("space.model=gone/model.safetensors", ["does not exist"]),
        ("space.model=weights.pth", ["must be one .safetensors file"]),
        ("space.model=unnamed.safetensors", ["which of timm's models"]),
        ("space.model=resnet18.safetensors", ["resnet18 cannot be built"]),
        ("space.model=weights budget.params=100", ["cannot be met", "minimum"]),
        ("space.model=weights method=darts", ["method=shapley"]),
        ("space.model=weights retrain.channels=8", ["retrain.channels", "budget"]),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(cli, tmp_path, weights, setting, words):
    for name in ("weights.pth", "unnamed.safetensors", "resnet18.safetensors"):
        (tmp_path / name).write_bytes(b"not weights")
    data = samples.write_npz(tmp_path / "a.npz")
    assert cli(f"experiment=shapley_pretrained {SMALL} data=npz data.path={data} {setting}").refused(*words)
