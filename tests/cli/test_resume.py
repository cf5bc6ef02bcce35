import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import samples
import torch
from filelock import FileLock
from samples import TINY

from lnas.benchmark import soak
from lnas.tasks.single_label import SingleLabel
from lnas.training import checkpoints
from lnas.training.classifier import Classifier

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize(("method", "ranks"), [*((method, 1) for method in soak.METHODS), ("shapley", 2)])
def test_a_killed_run_resumes_to_the_same_bits(tmp_path, method, ranks):
    settings, whole = [*soak.METHODS[method], f"trainer.devices={ranks}"], tmp_path / "whole"
    seconds = soak.finish([*settings, f"hydra.run.dir={whole}"], whole, soak.FORKED)
    # A run on a machine that has become less busy may finish before it is killed.
    for share in (0.55, 0.3, 0.1, 0):
        cut = tmp_path / f"cut{share}"
        if soak.kill([*settings, f"hydra.run.dir={cut}"], cut, share * seconds, method == "shapley", soak.FORKED):
            break
    moved = cut.rename(tmp_path / "moved")
    assert not (moved / "result.json").exists()
    soak.finish([f"resume={moved}"], moved, soak.FORKED)
    assert soak.outcome(moved) == soak.outcome(whole)


@pytest.fixture
def halted(cli, tmp_path, monkeypatch):
    """A run that a full disk stopped in its second checkpoint."""
    path, sync = samples.write_npz(tmp_path / "a.npz"), os.fsync

    def fills_up(descriptor):
        if any(tmp_path.glob("*/checkpoints/*.ckpt")) and any(tmp_path.glob("*/checkpoints/.*.partial")):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        run = cli(TINY, f"space=nb201 data=npz data.path={path} retrain.subsample=1")
    assert run.status == 1
    assert "No space left" in run.err
    assert f"resume={run.folder}" in run.err
    assert "Traceback" not in run.err
    assert checkpoints.load(run.folder / "checkpoints" / "search.ckpt")["epoch"] == 0
    return run.folder


def test_changed_settings_or_data_are_refused_but_moved_data_is_not(cli, halted, tmp_path):
    assert cli(f"resume={halted} seed=3 data=digits").refused("seed: 0 in the run, 3 now", "data: npz in the run")
    moved = (tmp_path / "a.npz").rename(tmp_path / "b.npz")
    samples.write_npz(tmp_path / "a.npz", count=63)
    assert cli(f"resume={halted}").refused("data has changed")
    resumed = cli(f"resume={halted} data.path={moved} seed=0 space=nb201 hardware=auto compile=false")
    assert resumed.status == 0, resumed.err
    assert (halted / "metrics" / "search.csv").read_text().count("\n") == 3
    before = {path: path.stat().st_mtime_ns for path in halted.rglob("*")}
    assert cli(f"resume={halted}").out == resumed.out
    assert before == {path: path.stat().st_mtime_ns for path in halted.rglob("*")}


def test_a_run_is_neither_overwritten_nor_written_twice(cli, halted):
    assert "already holds" in cli(TINY, folder=halted).err
    with FileLock(halted / ".lock"):
        assert cli(f"resume={halted}").refused("Another process")
    assert checkpoints.load(halted / "checkpoints" / "search.ckpt")["epoch"] == 0


def test_a_truncated_checkpoint_is_named(cli, halted):
    path = halted / "checkpoints" / "search.ckpt"
    path.write_bytes(path.read_bytes()[:5000])
    assert cli(f"resume={halted}").refused("search.ckpt is damaged")


def test_a_non_finite_loss_stops_with_the_last_checkpoint_intact(cli, monkeypatch):
    start = Classifier.on_train_epoch_start

    def poisons_the_second(self):
        start(self)
        if self.current_epoch:
            monkeypatch.setattr(SingleLabel, "loss", lambda self, logits, *_: logits.sum() * torch.nan)

    monkeypatch.setattr(Classifier, "on_train_epoch_start", poisons_the_second)
    run = cli(TINY, "space=nb201")
    assert (run.status, "finite in epoch 2" in run.err) == (1, True)
    weights = checkpoints.load(run.folder / "checkpoints" / "search.ckpt")["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


def test_a_rank_ends_when_its_launcher_is_gone(tmp_path):
    os.mkfifo(never := tmp_path / "job.json")  # Reading it keeps the rank busy for ever.
    with subprocess.Popen(["sleep", "600"]) as launcher:
        rank = subprocess.Popen([sys.executable, "-m", "lnas.runs.rank", never, str(launcher.pid)])
        try:
            with never.open("w"):
                launcher.kill()
                assert rank.wait(60) == 1
        finally:
            launcher.kill()
            rank.kill()


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGINT, 1), (signal.SIGTERM, 2), (None, 2)])
def test_a_signal_or_a_dead_rank_ends_the_run_and_says_how_to_resume(tmp_path, number, ranks):
    arguments = f"{TINY} space=nb201 trainer.max_epochs=9999 trainer.devices={ranks} hydra.run.dir={tmp_path}".split()
    with subprocess.Popen(
        [sys.executable, "-m", "lnas.run", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while process.poll() is None and not (tmp_path / "checkpoints" / "search.ckpt").exists():
                time.sleep(0.05)
            if number:
                process.send_signal(number)
            else:
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
                os.kill(int(children[-1]), signal.SIGKILL)
            error = process.communicate(timeout=30)[1]  # The pipe closes only when every rank is gone.
        finally:
            process.kill()
    assert process.returncode == (128 + number if number else 1)
    assert f"resume={tmp_path}" in error
    assert "Traceback" not in error


@pytest.mark.parametrize("name", soak.METHODS)
def test_a_stored_run_of_release_0_2_opens_and_continues(cli, tmp_path, name):
    folder = shutil.unpack_archive(STORED / f"{name}.tar.xz", tmp_path / "stored", filter="data") or tmp_path / "stored"
    expected = json.loads((folder / "result.json").read_text())
    assert expected["architecture"] in cli(f"resume={folder}").out
    for stage in ("result", "test", "search"):
        (folder / f"{stage}.json").unlink()
    assert cli(f"resume={folder}").status == 0
    result = json.loads((folder / "result.json").read_text())
    assert all(result.get(key) == expected.get(key) for key in ("architecture", "alpha", "evaluated", "params"))
    assert result["test"] == pytest.approx(expected["test"], abs=0.02)


@pytest.mark.parametrize("name", ["shapley", "pnas"])
def test_a_search_that_release_0_2_left_halfway_ends_as_it_would_have_there(cli, tmp_path, name):
    shutil.unpack_archive(STORED / f"{name}_unfinished.tar.xz", tmp_path / "stored", filter="data")
    folder, expected = tmp_path / "stored/run", json.loads((tmp_path / "stored/uninterrupted.json").read_text())
    result = cli(f"resume={folder}")._replace(folder=folder).result
    assert all(result.get(key) == expected.get(key) for key in ("architecture", "evaluated", "params"))
    assert result.get("alpha", []) == pytest.approx(expected.get("alpha", []), abs=1e-3)
    assert result["test"] == pytest.approx(expected["test"], abs=0.02)


def test_a_run_of_one_rank_resumes_on_two_that_meet_in_a_folder_with_a_space_and_an_accent(cli, halted, monkeypatch):
    (scratch := halted.parent / "données 100%").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    resumed = cli(f"resume={halted} trainer.devices=2")
    assert resumed._replace(folder=halted).result["world_size"] == 2
    assert (halted / "metrics" / "search.csv").read_text().count("\n") == 3
