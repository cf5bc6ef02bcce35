import shutil

import numpy as np
import pytest
import samples
import torch
from samples import QUICK, QUIET

import lnas


def pictures(count, seed, classes=("blue", "green", "red"), side=12):
    rng, names = np.random.default_rng(seed), np.resize(classes, count)
    return np.stack([samples.picture(["red", "green", "blue"].index(name), rng, side, side) for name in names]), names


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    retrain = {"epochs": 8, "channels": 4, "cells": 3, "batch_size": 16}
    folder = tmp_path_factory.mktemp("first") / "run"
    return lnas.search(pictures(90, 0), architecture=samples.NATS_CELLS[0], retrain=retrain, folder=folder, **QUICK)


def barely(first, data, folder, **settings):
    return lnas.finetune(first.folder, data, folder, retrain={"epochs": 1, "learning_rate": 1e-9}, **QUICK | settings)


def test_it_starts_from_the_weights_at_the_model_s_own_size(first, tmp_path):
    tuned = barely(first, pictures(60, 1, side=20), tmp_path)
    assert (tuned.architecture, tuned.params, tuned.classes) == (first.architecture, first.params, first.classes)
    for old, new in zip(first.model.parameters(), tuned.model.parameters(), strict=True):
        assert torch.allclose(old, new, atol=1e-6)
    assert tuned.test > 0.9
    assert "12 × 12" in tuned.data


def test_other_classes_get_a_head_that_is_fitted_to_the_old_features(first, tmp_path):
    images, names = pictures(60, 1, ("red", "blue"))
    tuned = barely(first, (images, np.where(names == "red", "warm", "cold")), tmp_path)
    assert tuned.predict(pictures(4, 2, ("red", "blue"))[0]).tolist() == ["warm", "cold"] * 2
    assert any("no blue, green, red" in warning for warning in tuned.warnings)


def test_no_image_that_an_ancestor_trained_on_is_held_out(first, tmp_path):
    old, new = pictures(90, 0), pictures(60, 1)
    both = lnas.Arrays(np.concatenate([old[0], new[0]]), np.concatenate([old[1], new[1]]), seed=5)
    tuned = barely(first, both, tmp_path / "second")
    unseen = ~np.isin(both.test.keys, np.load(first.folder / "seen.npy"))
    assert tuned.test_examples == unseen.sum() < len(both.test)
    assert np.isin(np.load(first.folder / "seen.npy"), np.load(tuned.folder / "seen.npy")).all()


def test_the_command_line_and_a_source_that_is_gone(first, cli, tmp_path):
    source, path = shutil.copytree(first.folder, tmp_path / "source"), samples.write_npz(tmp_path / "more.npz")
    settings = f"{QUIET} finetune={source} data=npz data.path={path} retrain.epochs=2"
    assert cli(settings, "space.channels=8").refused("keeps the run's network")
    assert cli(settings, "data.image_size=16").refused("(3, 12, 12)")
    assert cli(settings, f"budget.params={first.params - 1}").refused("cannot be met")
    assert cli(settings.replace(str(source), str(tmp_path))).refused("not the folder of a run")
    run = cli(settings)
    expected = run.result
    shutil.rmtree(source)
    for name in ("result.json", "checkpoints/retrain.ckpt"):
        (run.folder / name).unlink()
    assert cli(f"resume={run.folder}")._replace(folder=run.folder).result["metrics"] == expected["metrics"]


def test_a_model_of_release_0_2(tmp_path):
    source = samples.stored_run("shapley", tmp_path / "stored")
    data = samples.write_npz(tmp_path / "more.npz")
    tuned = lnas.finetune(source, data, tmp_path / "run", retrain={"epochs": 1}, **QUICK)
    assert tuned.architecture == lnas.load(source).architecture
    assert any("no list of its images" in warning for warning in tuned.warnings)
