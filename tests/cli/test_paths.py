"""Folders and terminals as people have them."""

import io
import sys
from pathlib import Path

import pytest
import samples
import yaml
from samples import TINY

from lnas.run import main

SIZING = f"retrain.epochs=0 export.report=false architecture={samples.NATS_CELLS[0]} data=npz"


@pytest.mark.parametrize("name", ["a\\${seed}", "b, ${oc.env:HOME}"])
def test_what_looks_like_an_interpolation_in_a_folders_name_stays_text(cli, tmp_path, monkeypatch, name):
    (home := tmp_path / name).mkdir()
    path = samples.write_npz(home / "a.npz")
    run = cli(SIZING, [f"data.path={path}"], folder=home / "run")
    assert run.result["params"] > 0
    assert yaml.safe_load((run.folder / "config.yaml").read_bytes())["data"]["path"] == str(path)
    assert cli([f"resume={run.folder}"]).out == run.out
    monkeypatch.chdir(home)
    assert cli(SIZING, "data.path=a.npz", folder=Path("inside")).result["params"] == run.result["params"]
    assert cli("-m", SIZING, [f"data.path={path}"], folder=Path("sweep")).status == 0


def test_a_name_that_hydra_cannot_parse_serves_as_data_and_is_refused_for_output(cli, tmp_path):
    (home := tmp_path / "${").mkdir()
    path = samples.write_npz(home / "a.npz")
    assert cli(SIZING, [f"data.path={path}"]).result["params"] > 0
    assert cli(SIZING, [f"data.path={path}"], folder=home / "run").refused("cannot write to")


def test_an_interpolation_that_names_no_folder_is_still_one(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PHOTOS", str(samples.write_npz(tmp_path / "a.npz").parent))
    assert cli(SIZING, "data.path=${oc.env:PHOTOS}/a.npz").result["params"] > 0


@pytest.mark.parametrize("mode", ["", "-m"])
def test_an_output_folder_that_cannot_be_made_is_one_message(cli, tmp_path, mode):
    (tmp_path / "file").touch()
    assert cli(mode, TINY, folder=tmp_path / "file" / "run").refused("cannot write to")


def test_resuming_writes_nothing_to_the_working_directory_and_cp1252_can_print_it(cli, tmp_path, monkeypatch):
    run = cli(SIZING, f"data.path={samples.write_npz(tmp_path / 'a.npz')}", folder=tmp_path / "写真 α")
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    monkeypatch.setattr(sys, "argv", ["lnas", f"resume={run.folder}"])
    main()
    assert b"\\u5199\\u771f \\u03b1" in terminal.buffer.getvalue()
    assert list(empty.iterdir()) == []
