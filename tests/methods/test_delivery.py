"""From a search to a model: budgets, shortlists, the test split, export and the report."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import samples
import torch
from PIL import Image
from samples import SEARCH, TINY
from torch import nn

from lnas import Architecture, InputError
from lnas.core.findings import Findings
from lnas.core.summary import Summary
from lnas.data.files import find_images
from lnas.data.images import ImageData
from lnas.data.preprocessing import Preprocessing
from lnas.predict import main, predict
from lnas.report.caveats import caveats
from lnas.serving import export
from lnas.spaces.base import Size
from lnas.tasks import Objective
from lnas.training import checkpoints
from lnas.training.classifier import Classifier

OUTSIDE = """
import sys, torch
sys.modules["lnas"] = None
model, (images, logits) = torch.export.load(sys.argv[1]).module(), torch.load(sys.argv[2])
for count in (1, 2, 7):
    torch.testing.assert_close(model(images[:count]), logits[:count], atol=1e-4, rtol=1e-4)
"""


def test_an_untidy_folder_becomes_a_model_that_runs_without_lnas(cli, tmp_path):
    photos = samples.write_untidy(tmp_path / "fotos (avión), 2")
    (photos / "dog").rename(photos / "=$dog$ <b>")
    command = "data=folder budget.params=9k space=nb201 retrain.cells=3 retrain.epochs=12 progress=true"
    command += " retrain.auxiliary_weight=0.4"
    run = cli(SEARCH, command, "trainer.max_epochs=5 export.pt2=true export.report=true", [f"data.path={photos}"])
    result = run.result
    assert result["params"] <= 9000
    assert "Expect roughly" in run.err
    assert str(run.folder) in run.out

    built = samples.problem_of(run.folder)
    task, size = built.data.task, Size(result["channels"], result["cells"])
    module = Classifier(built.space.network(Architecture.load(run.folder), task, size), task)
    module.load_state_dict(checkpoints.load(run.folder / "checkpoints" / "retrain.ckpt")["state_dict"])
    images = torch.rand(7, *task.shape)
    logits = module.network.eval()(images).detach()
    torch.save((images, logits), tmp_path / "expected.pt")
    subprocess.run([sys.executable, "-c", OUTSIDE, run.folder / "model.pt2", tmp_path / "expected.pt"], check=True)
    session = onnxruntime.InferenceSession(run.folder / "model.onnx")
    for count in (1, 7):
        assert session.run(None, {"images": images[:count].numpy()})[0] == pytest.approx(
            logits[:count].numpy(), abs=1e-3
        )
    assert sum(p.numel() for p in torch.export.load(run.folder / "model.pt2").module().parameters()) == result["params"]

    graph = onnx.load(run.folder / "model.onnx")
    onnx.checker.check_model(graph)
    assert {node.domain for node in graph.graph.node} == {""}
    assert (run.folder / "model.onnx").stat().st_size < 4 * result["params"] + 20_000
    exports = json.loads((run.folder / "model.json").read_text())["exports"]
    assert exports["model.onnx"]["versions"]["onnxruntime"] == onnxruntime.__version__

    scores = json.loads(cli(["evaluate", str(run.folder), str(photos), "--json"], bare=True).out)
    hits = [Path(row["file"]).relative_to(photos).parts[0] == row["label"] for row in predict(run.folder, photos)]
    assert (scores["accuracy"]["value"], scores["accuracy"]["examples"]) == (pytest.approx(np.mean(hits)), len(hits))
    assert cli(["evaluate", str(run.folder), "nowhere"], bare=True).refused("nowhere")
    assert cli(["export", str(run.folder), str(tmp_path / "expected.pt")], bare=True).refused("exists already")
    assert cli(["export", str(run.folder), "other.pt2"], bare=True).status == 0
    assert torch.allclose(torch.export.load(tmp_path / "other.pt2").module()(images), logits, atol=1e-4)

    (photos / "broken.png").write_bytes(b"no")
    labelled = subprocess.run(
        [sys.executable, "-m", "lnas.predict", run.folder, photos], capture_output=True, text=True
    )
    rows = list(csv.DictReader(labelled.stdout.splitlines()))
    assert (len(rows), labelled.returncode) == (3 * 14 + 1, 1)
    assert "broken.png" in labelled.stderr
    assert {row["label"] for row in rows} <= {"avión", "big cat", "'=$dog$ <b>", ""}
    for row in predict(run.folder, photos / "avión"):
        image = torch.from_numpy(built.data.preprocessing.read(row["file"]))[None] / 255
        chance, label = module.network(image).softmax(1).max(1)
        assert (row["label"], row["confidence"]) == (task.classes[label], pytest.approx(chance.item(), abs=1e-3))

    page = (run.folder / "report.html").read_text()
    assert page.count('src="data:image/') == page.count("src=") >= page.count('src="data:image/svg') == 5
    assert not re.search(r"\$ <b>|<script|href=", page)
    assert "=$dog$ &lt;b&gt;" in (run.folder / "figures" / "confusion.svg").read_text()


def test_a_finished_search_serves_a_new_budget(cli):
    first = cli(SEARCH, "space.blocks=2 retrain.cells=3 retrain.epochs=0 budget.params=60k")
    second = cli(f"reuse={first.folder} budget.params=10k retrain.epochs=1 retrain.subsample=0.2")
    assert second.result["params"] <= 10_000 < 40_000 < first.result["params"] <= 60_000
    assert second.result["alpha"] == first.result["alpha"]
    assert first.result["test"] is None is not second.result["test"]
    assert [path.name for path in second.folder.glob("checkpoints/*")] == ["retrain.ckpt"]
    assert cli(f"reuse={first.folder} shapley.momentum=0.1").refused("shapley.momentum")


@pytest.mark.parametrize("selection", ["diverse", "top", "adaptive"])
def test_a_shortlist_keeps_its_best_and_the_test_split_is_read_once(cli, monkeypatch, selection):
    test, reads = ImageData.test.fget, []

    def watched(data):
        split = test(data)

        class Watched(type(split)):
            def batch(self, indices, *arguments):
                reads.extend(indices)
                return super().batch(indices, *arguments)

        return Watched(**vars(replace(split)))

    monkeypatch.setattr(ImageData, "test", property(watched))
    result = cli(TINY, f"space=nb201 shortlist.size=3 shortlist.selection={selection} retrain.valid_fraction=0").result
    assert len({member["architecture"] for member in result["shortlist"]}) == 3
    assert result["valid"] == max(member["valid"] for member in result["shortlist"])
    assert sorted(reads) == list(range(result["test_examples"]))


def test_a_vote_shares_the_budget_and_is_exported_whole(cli):
    command = "space=nb201 shortlist.size=2 shortlist.combine=vote budget.params=20k export.pt2=true export.onnx=false"
    run = cli(SEARCH, command, "retrain.epochs=1 retrain.subsample=0.3 retrain.cells=3")
    assert run.result["params"] == sum(member["params"] for member in run.result["shortlist"]) <= 20_000
    test = samples.problem_of(run.folder).data.test
    images, labels = test.batch(np.arange(len(test)), "cpu")
    model = torch.export.load(run.folder / "model.pt2").module()
    assert (model(images).argmax(1) == labels).float().mean() == pytest.approx(run.result["test"], abs=0.01)
    assert model.to("meta")(images.to("meta")).shape == (len(images), 10)


def test_no_signal_is_said_and_alpha_stays_finite(cli, monkeypatch):
    monkeypatch.setattr(Objective, "worth", lambda *_, **__: torch.tensor(0.1))
    run = cli(SEARCH, "space=nb201 retrain.epochs=0 export.report=true")
    assert not any(run.result["alpha"])
    assert all("no signal" in text for text in (run.err, run.out, (run.folder / "report.html").read_text()))


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("|skip_connect~0|+|skip_connect~0|skip_connect~1|+|skip_connect~0|avg_pool_3x3~1|none~2|", "only skips"),
        ("|nor_conv_3x3~0|+|none~0|none~1|+|none~0|none~1|nor_conv_3x3~2|", "disconnected"),
    ],
)
def test_degenerate_cells_are_flagged(cell, words):
    assert words in caveats(Summary(method="", architecture=cell), Findings())[0]
    assert not caveats(Summary(method="", architecture="darts_v2"), Findings())


def test_two_grey_classes_of_an_odd_size_with_a_last_batch_of_one(cli, tmp_path):
    path = samples.write_npz(tmp_path / "a.npz", (33, 47, 1), classes=2, count=45)
    command = "retrain.subsample=1 retrain.valid_fraction=0 retrain.auxiliary_weight=0.4 logger=csv space.blocks=1"
    run = cli(TINY, f"data=npz data.path={path}", command)
    assert np.sum(run.result["confusion"]) == 12
    assert (run.folder / "logs" / "search" / "metrics.csv").exists()
    assert json.loads((run.folder / "architecture.json").read_text())["format"] == 1


CELL = samples.NATS_CELLS[0].replace("none", "nor_conv_3x3")
LEARNS = f"{samples.QUIET} architecture={CELL} retrain.epochs=6 retrain.channels=8 retrain.cells=3 compile=false"
USER = """
import pytorch_lightning as pl, torch
from torch.utils.data import DataLoader, random_split
from torchvision import datasets, transforms as T

class Photos(pl.LightningDataModule):
    def __init__(self, root, own_step=False):
        super().__init__()
        steps = [T.Grayscale(), T.CenterCrop(8), T.ToTensor(), *[invert] * own_step, T.Normalize(0.13, 0.31)]
        self.train, self.test = (datasets.ImageFolder(f"{root}/{n}", T.Compose(steps)) for n in ("train", "test"))

    def train_dataloader(self):
        return DataLoader(random_split(self.train, [0.9, 0.1])[0], 16)

    def test_dataloader(self):
        return DataLoader(self.test, 16)

def invert(image):
    return 1 - image
"""


def served(run, images):
    return np.mean([row["label"] == Path(row["file"]).parent.name for row in predict(run.folder, images)])


@pytest.fixture
def own_module(cli, tmp_path, monkeypatch):
    (tmp_path / "conf" / "data").mkdir(parents=True)
    (tmp_path / "conf" / "data" / "photos.yaml").write_text("{_target_: mine.Photos, root: framed, own_step: false}")
    (tmp_path / "mine.py").write_text(USER)
    samples.write_digits(tmp_path / "framed", 200, frame=4)
    yield "--config-dir conf data=photos"
    del sys.modules["mine"]


def test_a_users_crop_and_normalisation_are_served(cli, tmp_path, own_module):
    run = cli(LEARNS, own_module, "export.pt2=true export.onnx=false")
    assert served(run, tmp_path / "framed/test") == run.result["test"] > 0.9
    about, paths = json.loads((run.folder / "model.json").read_text()), sorted(tmp_path.glob("framed/test/*/*"))
    images = torch.from_numpy(np.concatenate([samples.recipe("with_torchvision")(path, about) for path in paths]))
    chances = torch.export.load(run.folder / "model.pt2").module()(images).softmax(1).amax(1)
    assert chances == pytest.approx([row["confidence"] for row in predict(run.folder, paths[0].parents[1])], abs=1e-3)


def test_a_step_that_cannot_be_stored_comes_from_the_data_module_or_is_refused(cli, tmp_path, own_module):
    run = cli(LEARNS, own_module, "data.own_step=true")
    assert served(run, tmp_path / "framed/test") == run.result["test"] > 0.9
    sys.modules["mine"].invert = lambda image: image
    with pytest.raises(InputError, match="changed since training"):
        served(run, tmp_path / "framed/test")
    with pytest.raises(InputError, match="cannot be set up"):
        served(run, (tmp_path / "framed").rename(tmp_path / "moved"))


def test_twelve_bits_are_served_and_names_survive_any_encoding(cli, tmp_path, monkeypatch):
    root = samples.write_digits(tmp_path / "deep", 200)
    for path in root.rglob("*.png"):
        samples.save(np.asarray(Image.open(path)).astype(np.uint16) * 16, path)
    for split in ("train", "test"):
        (root / split / "one").rename(root / split / os.fsdecode(b"caf\xe9"))
        (root / split / "two").rename(root / split / "猫 α")
    run = cli(LEARNS, f"data=folder data.path={root} data.batch_size=16 data.shift=0 export.pt2=true export.onnx=false")
    result, about = run.result, json.loads((run.folder / "model.json").read_text("utf-8"))
    assert (result["valid_examples"], result["test_examples"]) == (about["exports"]["model.pt2"]["images"], 40)

    monkeypatch.setattr(sys, "argv", ["predict", str(run.folder), str(root / "test")])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output := io.BytesIO(), "cp1252", write_through=True))
    main()
    rows = list(csv.DictReader(output.getvalue().decode().splitlines()))
    assert {row["label"] for row in rows} == {"caf\\xe9", "zero", "猫 α"}
    assert np.mean([f"/{row['label']}/" in row["file"] for row in rows]) == result["test"] > 0.9
    images = np.concatenate([samples.recipe("with_pillow")(path, about) for path in find_images(root / "test")])
    chances = torch.export.load(run.folder / "model.pt2").module()(torch.from_numpy(images)).softmax(1).amax(1)
    assert chances == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)


def test_a_failed_export_costs_no_result_and_is_made_up_for(cli, monkeypatch):
    def broken(*arguments, **options):
        raise RuntimeError("no such operator\nand pages more")

    with monkeypatch.context() as patch:
        patch.setattr(torch.export, "save", broken)
        run = cli(LEARNS, "retrain.epochs=1 retrain.subsample=0.2 export.pt2=true export.onnx=false")
    first = run.result
    assert "model.pt2 was not written: no such operator." in first["warnings"]
    assert not (run.folder / "model.pt2").exists()
    (run.folder / "result.json").unlink()
    again = cli(f"resume={run.folder}")._replace(folder=run.folder).result
    assert (again["valid"], again["test"]) == (first["valid"], first["test"])
    assert (run.folder / "model.pt2").exists() and not any("model.pt2" in line for line in again["warnings"])


class Moody(nn.Linear):
    """Its branch is frozen by an export."""

    calls = 0

    def forward(self, images):
        self.calls += 1
        return super().forward(images.flatten(1)) * (1 if self.calls == 1 else -1)


def written(folder, model, names):
    images = torch.rand(9, 1, 2, 2)
    reference = export.Reference(images, model(images).detach(), 1e-3)
    failures = export.write_model(folder, model, Preprocessing(shape=(1, 2, 2)), [], names, lambda: reference)
    return failures, sorted(path.name for path in folder.iterdir())


def test_an_export_that_computes_something_else_is_not_written(tmp_path):
    failures, files = written(tmp_path, Moody(4, 3), [export.PT2, export.ONNX])
    assert files == ["model.json"]
    assert [line.split()[0] for line in failures] == ["model.pt2", "model.onnx", "lnas.predict"]
    assert all("on 9 images, its logits differ" in line for line in failures)


def test_exports_stay_for_as_long_as_the_weights_do(tmp_path):
    model = nn.Sequential(nn.Flatten(), nn.Linear(4, 3))
    assert written(tmp_path, model, [export.PT2]) == ([], ["model.json", "model.pt2"])
    stamp = (tmp_path / "model.pt2").stat().st_mtime_ns
    assert written(tmp_path, model, [export.PT2, export.ONNX]) == ([], ["model.json", "model.onnx", "model.pt2"])
    assert (tmp_path / "model.pt2").stat().st_mtime_ns == stamp
    nn.init.ones_(model[1].bias)
    assert written(tmp_path, model, [export.PT2]) == ([], ["model.json", "model.pt2"])
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.zeros(1, 1, 2, 2)).tolist() == [[1, 1, 1]]
