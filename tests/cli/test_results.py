"""A result says what was measured, and nothing that comes after the training loses it."""

import csv
import json
import sys

import pytest
import samples
from samples import SEARCH, TINY
from scipy.stats import binomtest

from lnas.core.findings import Findings, SupernetFindings
from lnas.core.statistics import score_interval
from lnas.core.summary import Summary
from lnas.report import page
from lnas.report.caveats import caveats
from lnas.report.text import facts
from lnas.training import checkpoints

SMALL = f"{TINY} space=nb201"
PLUG_INS = """
import numpy as np
from torch import nn
from lnas.methods.base import Search

class Scored(Search):
    def search(self, run):
        cells = [run.space.sample(np.random.default_rng(seed)) for seed in range(3)]
        return {"candidates": [{"architecture": c, "score": s} for c, s in zip(cells, self.scores(run, cells))]}

class Large(Scored):
    def scores(self, run, cells):
        return np.array([342.5, np.nan, 7], np.float32)

class Share(Scored):
    def scores(self, run, cells):
        return [0.75, 0.5, 0.25]

class Trained(Search):
    def search(self, run):
        cells = [run.space.sample(np.random.default_rng([run.settings.seed, n])) for n in range(3)]
        return {"candidates": run.evaluator()(cells)}

class Weighted(Search):
    def search(self, run):
        return {"alpha": np.arange(len(run.space.candidates.edges))}

def strideless(channels, stride, affine):
    return nn.Conv2d(channels, channels, 1)

def late(channels, stride, affine):
    return nn.BatchNorm2d(channels + affine, affine=affine)

def smooth(channels, stride, affine):
    return nn.Mish()
"""


@pytest.fixture
def plug_ins(tmp_path):
    (tmp_path / "plug_ins.py").write_text(PLUG_INS)
    yield
    sys.modules.pop("plug_ins", None)


@pytest.mark.parametrize(("right", "count"), [(2, 2), (0, 5), (351, 360), (40, 10_000)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    assert score_interval(right / count, count) == pytest.approx(expected, abs=1e-4)


def test_two_test_pictures_are_shown_as_two():
    shown = facts(Summary.read({"method": "", "measured": "retraining", "test": 1.0, "test_examples": 2}))
    assert shown["Test"] == "100.00% of 2 (95 % interval 34.2% to 100.0%)"


@pytest.mark.parametrize("split", ["test", "valid"])
@pytest.mark.parametrize(("score", "warns"), [(0.003, True), (0.006, True), (0.05, False)])
def test_a_model_at_chance_among_250_classes_is_flagged(split, score, warns):
    result = {"method": "", split: score, f"{split}_examples": 1000, "majority": 0.004}
    assert any("most common class" in text for text in caveats(Summary.read(result), Findings())) == warns


def test_a_sweep_shows_the_counts_of_its_scores_which_follow_limit_val_batches(cli):
    run = cli(
        "-m", SEARCH, "space=nb201 method=random evaluator.queries=1 retrain.epochs=0 trainer.limit_val_batches=1,3"
    )
    rows = list(csv.DictReader((run.folder / "summary.csv").read_text().splitlines()))
    assert [row["valid examples"] for row in rows] == ["16", "48"]
    assert rows[0]["valid 95 % interval"] in run.out
    assert "no part in this run: shapley.permutations" in run.err


@pytest.mark.parametrize(("name", "score"), [("Large", 342.5), ("Share", 0.75)])
def test_a_plug_ins_own_score_is_no_accuracy(cli, plug_ins, name, score):
    run = cli(SEARCH, f"space=nb201 method._target_=plug_ins.{name} retrain.epochs=0")
    assert (run.result["method"], run.result["score"], run.result["valid"]) == (name, score, None)
    assert "%" not in run.out


def test_a_plug_in_that_trains_its_candidates_has_an_accuracy(cli, plug_ins):
    run = cli(SEARCH, "space=nb201 method._target_=plug_ins.Trained retrain.epochs=0 export.report=true")
    rows = json.loads((run.folder / "search.json").read_text())["candidates"]
    assert (run.result["valid"], run.result["measured"]) == (max(row["score"] for row in rows), "proxy training")
    assert f"of {run.result['valid_examples']} (95 % interval" in run.out
    assert "<th>95 % interval</th>" in (run.folder / "report.html").read_text()


def test_a_plug_in_may_give_only_alpha(cli, plug_ins):
    result = cli(SEARCH, "space=nb201 method._target_=plug_ins.Weighted retrain.epochs=0").result
    assert result["architecture"].count("skip_connect") == 6  # The last of each edge's operations.
    assert not any("could not" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("name", "command", "words"),
    [
        ("strideless", "method=random space.blocks=1", "trial step"),
        ("late", "space=nb201", "trial step"),
        ("smooth", "space=nb201 method=random compile=true", "compile=true"),
    ],
)
def test_an_own_operation_that_would_fail_later_is_refused_first(cli, plug_ins, name, command, words):
    assert cli(TINY, command, f"space.custom={{own:{{_target_:plug_ins.{name},_partial_:true}}}}").refused(words)


def test_max_steps_inside_a_later_epoch_gives_a_result_and_a_report(cli):
    run = cli(SMALL, "method=darts trainer.max_steps=3 export.report=true logger=csv trainer.log_every_n_steps=1")
    assert run.result["work"]["weights"]["images"] == 3 * 16
    assert "Learning curves" in (run.folder / "report.html").read_text()
    logged = csv.DictReader((run.folder / "logs/search/metrics.csv").read_text().splitlines())
    assert sum(bool(row["step_loss"]) for row in logged) == 3


def test_max_time_inside_the_warm_up_gives_a_cell_that_was_scored_and_says_so(cli):
    command = f"{SMALL} retrain.epochs=0 trainer.max_epochs=9999 +trainer.max_time"
    unscored, run = cli(f"{command}='00:00:00:00'"), cli(f"{command}='00:00:00:01'")
    assert (unscored.status, "before it scored" in unscored.err) == (1, True)
    assert not (unscored.folder / "architecture.json").exists()
    (update,) = json.loads((run.folder / "search.json").read_text())["updates"]
    assert any(update["values"])
    assert run.result["alpha"] == update["alpha"]
    assert f"ended the search in epoch {update['epoch']} of 9999" in run.out


def test_smoothing_asks_for_the_worth_that_it_blurs(cli):
    plain = "shapley.smoothing=0 shapley.pooling=false shapley.batch_size=16"
    run = cli(SMALL, "retrain.epochs=0 trainer.limit_train_batches=30", plain)
    (update,) = json.loads((run.folder / "search.json").read_text())["updates"]
    # Two permutations of 16 images each: a mean of plain accuracies is a multiple of 1/32.
    assert any(update["values"])
    assert [32 * value for value in update["values"]] == pytest.approx([round(32 * v) for v in update["values"]])


def test_a_setting_that_a_sweep_turns_off_is_named_and_not_refused(cli):
    run = cli(
        "-m", SMALL, f"retrain.epochs=0 architecture={samples.NATS_CELLS[0]} shortlist.size=1 shortlist.combine=vote"
    )
    assert run.status == 0
    assert "shortlist.combine has no part in this run" in run.err


def test_a_failing_report_costs_no_result_and_can_be_asked_for_again(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(page, "write", lambda *_: float(""))
        run = cli(SMALL, "retrain.epochs=0 export.report=true")
    assert "The report could not be written: ValueError" in run.out
    before = run.result
    monkeypatch.setattr(page, "_figures", lambda *_: [])
    assert cli(f"resume={run.folder} export.report=true").status == 0
    assert (run.folder / "report.html").exists()
    assert run.result == before | {"warnings": before["warnings"][:-1]}


def test_a_finished_run_exports_what_is_asked_and_refuses_other_data(cli, tmp_path):
    path, cell = samples.write_npz(tmp_path / "a.npz"), samples.NATS_CELLS[0]
    run = cli(TINY, f"data=npz data.path={path} retrain.subsample=1 architecture={cell}")
    before, checkpoint = run.result, run.folder / "checkpoints" / "retrain.ckpt"
    written = checkpoint.stat().st_mtime_ns
    other = samples.write_npz(tmp_path / "b.npz", count=63)
    assert cli(f"resume={run.folder} data.path={other}").refused("data has changed")
    assert cli(f"resume={run.folder} data.path={path.rename(tmp_path / 'c.npz')}").status == 0
    assert cli(f"resume={run.folder} export.onnx=true").status == 0
    assert (run.folder / "model.onnx").exists()
    measured = {"latency_ms": run.result["latency_ms"], "bytes": (run.folder / "model.onnx").stat().st_size}
    after = before | measured | {"data": before["data"].replace("a.npz", "c.npz")}
    assert (run.result, checkpoint.stat().st_mtime_ns) == (after, written)
    checkpoint.unlink()
    assert cli(f"resume={run.folder} export.pt2=true").refused("weights are gone")
    assert run.result == after


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_stage_is_repeated_exactly_when_what_it_depends_on_is(cli):
    run = cli(SMALL, "screen.size=2")
    folder, first = run.folder, run.result

    def resumed(*lost, settings=""):
        for name in ("result.json", *lost):
            (folder / name).unlink()
        return cli(f"resume={folder} {settings}")._replace(folder=folder).result

    edit(folder / "test.json", metrics={"accuracy": {"value": 0.123456, "examples": 9, "interval": None}})
    assert resumed()["test"] == 0.123456
    assert resumed("checkpoints/retrain.ckpt", settings="trainer.precision=bf16-mixed")["test"] != 0.123456
    edit(folder / "search.json", alpha=[-value for value in first["alpha"]])
    result = resumed(settings="trainer.precision=32-true")
    assert result["screen"][0]["architecture"] != first["screen"][0]["architecture"]
    operations = {edge[3] for edge in checkpoints.load(folder / "checkpoints" / "retrain.ckpt")["edges"]}
    assert operations | {"none"} == {
        part.split("~")[0] for part in result["architecture"].split("|") if "~" in part
    } | {"none"}


def test_a_profile_that_is_asked_for_is_shown(cli, caplog, monkeypatch):
    monkeypatch.setattr("logging.Logger.callHandlers", lambda logger, record: caplog.handler.handle(record))
    cli(SEARCH, "space=nb201 retrain.epochs=0 trainer.profiler=simple")
    assert "Profiler Report" in caplog.text


@pytest.mark.parametrize(("values", "is_noise"), [([9, 9, 0, 0, 0], False), ([9, 9, 9, 0, 0], True)])
def test_scores_are_noise_only_if_the_winner_ties_with_half_its_rivals(values, is_noise):
    edges = [("normal", 2, 0, name) for name in "abcde"]
    found = SupernetFindings(
        edges=edges, alpha=values, updates=[{"alpha": values, "values": values, "stderr": [1] * 5}]
    )
    assert any("noise" in warning for warning in caveats(Summary(method=""), found)) == is_noise
