"""From a search to a model: budgets, shortlists, the test split, export and the report."""

import csv
import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from samples import SEARCH, TINY

from lnas import Architecture
from lnas.cli import job
from lnas.cli.build import build
from lnas.data.files import read_image
from lnas.data.images import ImageData
from lnas.predict import predict
from lnas.report.findings import findings
from lnas.spaces.base import Size
from lnas.training import checkpoints, metrics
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
    command = "data=folder budget.params=9k space=nb201 retrain.epochs=12 retrain.auxiliary_weight=0.4 progress=true"
    run = cli(SEARCH, command, "trainer.max_epochs=5 export.pt2=true export.report=true", [f"data.path={photos}"])
    result = run.result
    assert result["params"] <= 9000
    assert "Expect roughly" in run.err
    assert str(run.folder) in run.out

    built = build(job.load(run.folder), run.folder)[1]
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

    (photos / "broken.png").write_bytes(b"no")
    labelled = subprocess.run(
        [sys.executable, "-m", "lnas.predict", run.folder, photos], capture_output=True, text=True
    )
    rows = list(csv.DictReader(labelled.stdout.splitlines()))
    assert (len(rows), labelled.returncode) == (3 * 14 + 1, 1)
    assert "broken.png" in labelled.stderr
    assert {row["label"] for row in rows} <= {"avión", "big cat", "'=$dog$ <b>", ""}
    for row in predict(run.folder, photos / "avión"):
        image = torch.from_numpy(read_image(row["file"], task.shape[0], task.shape[1:]))[None] / 255
        chance, label = module.network(image).softmax(1).max(1)
        assert (row["label"], row["confidence"]) == (task.classes[label], pytest.approx(chance.item(), abs=1e-3))

    page = (run.folder / "report.html").read_text()
    assert page.count('src="data:image/svg') == page.count("src=") == 5
    assert not re.search("<b>|<script|href=", page)
    assert "=$dog$ &lt;b&gt;" in (run.folder / "figures" / "confusion.svg").read_text()


def test_a_finished_search_serves_a_new_budget(cli):
    first = cli(SEARCH, "retrain.epochs=0 budget.params=200k")
    second = cli(f"reuse={first.folder} budget.params=20k retrain.epochs=1 retrain.subsample=0.2")
    assert second.result["params"] <= 20_000 < 150_000 < first.result["params"] <= 200_000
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
    command = "space=nb201 shortlist.size=3 shortlist.combine=vote budget.params=30k export.pt2=true export.onnx=false"
    run = cli(SEARCH, command, "retrain.epochs=1 retrain.subsample=0.3")
    assert run.result["params"] == sum(member["params"] for member in run.result["shortlist"]) <= 30_000
    test = build(job.load(run.folder), run.folder)[1].data.test
    images, labels = test.batch(np.arange(len(test)), "cpu")
    accuracy = (torch.export.load(run.folder / "model.pt2").module()(images).argmax(1) == labels).float().mean()
    assert accuracy == pytest.approx(run.result["test"], abs=0.01)


def test_no_signal_is_said_and_alpha_stays_finite(cli, monkeypatch):
    monkeypatch.setattr(metrics, "worth", lambda *_, **__: torch.tensor(0.1))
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
    assert words in findings({"architecture": cell}, {})[0]
    assert not findings({"architecture": "darts_v2"}, {})


def test_two_grey_classes_of_an_odd_size_with_a_last_batch_of_one(cli, tmp_path):
    path = samples.write_npz(tmp_path / "a.npz", (33, 47, 1), classes=2, count=45)
    command = "retrain.subsample=1 retrain.valid_fraction=0 retrain.auxiliary_weight=0.4 logger=csv space.blocks=1"
    run = cli(TINY, f"data=npz data.path={path}", command)
    assert np.sum(run.result["confusion"]) == 12
    assert (run.folder / "logs" / "search" / "metrics.csv").exists()
    assert json.loads((run.folder / "architecture.json").read_text())["format"] == 1
