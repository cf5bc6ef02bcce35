"""The habits of Lightning's users."""

import csv
import warnings

import numpy as np
import pytest
import pytorch_lightning as pl
import samples
import torch
import yaml
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from samples import TINY, tiny_search
from torch.utils.data import DataLoader, TensorDataset

import lnas
from lnas.training import checkpoints
from lnas.training.classifier import Classifier
from lnas.training.supernet import SupernetModule

RETRAIN = {"epochs": 3, "channels": 4, "cells": 3}


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lnas.Npz(samples.write_npz(tmp_path / "a.npz", count=120), batch_size=16)


def logged(path):
    rows = list(csv.DictReader(path.read_text().splitlines()))
    return {name: [float(row[name]) for row in rows if row[name]] for name in rows[0]}


class Watcher(pl.Callback):
    def __init__(self):
        self.seen = []

    def on_validation_end(self, trainer, module):
        self.seen.append((type(module).__name__, float(trainer.callback_metrics["valid"])))
        warnings.warn("A warning of the user's", stacklevel=1)


def test_callbacks_and_one_logger_follow_both_stages(data, tmp_path):
    watcher, best = Watcher(), ModelCheckpoint(tmp_path / "best", "best", "valid_loss", save_last=True)
    logger, trainer = CSVLogger(tmp_path / "logs"), {"max_epochs": 2, "limit_train_batches": 2, "log_every_n_steps": 1}
    with pytest.warns(UserWarning, match="of the user's"):
        callbacks = [watcher, best, LearningRateMonitor("epoch")]
        result = tiny_search(data, callbacks=callbacks, logger=logger, trainer=trainer, retrain=RETRAIN)
    assert [name for name, _ in watcher.seen] == ["SupernetModule"] * 2 + ["Classifier"] * 3
    assert watcher.seen[-1][1] == pytest.approx(result.valid)
    columns = logged(tmp_path / "logs/lightning_logs/version_0/metrics.csv")
    assert columns["search/learning_rate"] == pytest.approx(0.01 * (1 + np.cos(np.pi * np.arange(4) / 4)))
    assert columns["lr-AdamW"] == pytest.approx([0.02, 0.01])
    assert columns["lr-Muon"] == pytest.approx([0.02, 0.015, 0.005])
    row = result.shapley_values.iloc[0]
    assert columns[f"search/shapley_value/cell_0_1/{row.operation}"] == pytest.approx([row.value])
    assert sorted(v[0] for name, v in columns.items() if "/alpha/" in name) == pytest.approx(sorted(result.alpha))
    settings = yaml.safe_load((tmp_path / "logs/lightning_logs/version_0/hparams.yaml").read_text())["settings"]
    assert settings["method"]["permutations"] == 2
    assert float(best.best_model_score) == pytest.approx(min(columns["retrain/valid_loss"]))
    for name in ("best", "last"):
        assert Classifier.load_from_checkpoint(tmp_path / f"best/{name}.ckpt").network.edges == result.model.edges
        assert SupernetModule.load_from_checkpoint(tmp_path / f"best/search-{name}.ckpt").history
    assert best.best_model_path == str(tmp_path / "best/best.ckpt")


def test_early_stopping_scores_the_supernet_and_is_not_trained_past_on_resuming(data):
    stop = EarlyStopping("valid_loss", min_delta=99, patience=1)
    settings = {"trainer": {"max_epochs": 9}, "retrain": RETRAIN | {"epochs": 9}, "folder": "run"}
    result = tiny_search(data, callbacks=[stop], **settings)
    paths = [result.folder / "checkpoints" / f"{stage}.ckpt" for stage in ("search", "retrain")]
    assert [len(checkpoints.load(path)["history"]) for path in paths] == [2, 2]
    assert any(result.alpha)
    assert result.epochs == 2
    assert "A callback ended the retraining after epoch 2 of 9." in result.warnings
    for name in ("result", "search"):
        (result.folder / f"{name}.json").unlink()
    again = lnas.resume("run")
    assert (again.alpha, again.metrics) == (result.alpha, result.metrics)


class InterruptsTheThird(pl.Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt


def test_resuming_keeps_the_log_of_the_earlier_epochs(data, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        tiny_search(data, folder="run", retrain=RETRAIN, logger=CSVLogger, callbacks=[InterruptsTheThird()])
    lnas.resume("run", logger=True)
    parts = [logged(tmp_path / f"run/logs/{name}/metrics.csv")["valid_loss"] for name in ("retrain", "retrain.2")]
    assert [*parts[0], *parts[1]] == pytest.approx(logged(tmp_path / "run/metrics/retrain.csv")["valid_loss"])


@pytest.mark.parametrize(
    "command",
    [
        "callbacks=early_stopping callbacks.early_stopping.patience=1 callbacks.early_stopping.min_delta=99",
        "trainer.callbacks=[{_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:valid,patience:1,min_delta:9}]",
    ],
)
def test_the_command_line_takes_callbacks_and_loggers(cli, command):
    run = cli(TINY, "space=nb201 retrain.epochs=9 logger=csv", command)
    assert run.status == 0, run.err
    assert len(logged(run.folder / "logs/retrain/metrics.csv")["valid"]) == 2
    assert any(name.startswith("alpha/") for name in logged(run.folder / "logs/search/metrics.csv"))


def test_checkpoints_load_and_a_stock_trainer_predicts_and_tests(data):
    result = tiny_search(data, retrain=RETRAIN | {"keep_best": True, "auxiliary_weight": 0.4})
    images, labels = map(torch.from_numpy, samples.contents(data.test))
    loader = DataLoader(TensorDataset(images, labels), 5)
    module = Classifier.load_from_checkpoint(result.folder / "checkpoints" / "retrain.ckpt", "cpu")
    trainer = pl.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    chances = torch.cat(trainer.predict(module, loader)).softmax(1)
    assert chances.numpy() == pytest.approx(result.predict_proba(images), abs=1e-4)
    assert torch.cat(trainer.predict(module, DataLoader(images, 7))).softmax(1) == pytest.approx(chances, abs=1e-4)
    assert trainer.test(module, loader, verbose=False)[0]["test"] == pytest.approx(result.test)
    with torch.no_grad():
        assert module.eval()(images[:5]).softmax(1) == pytest.approx(chances[:5], abs=1e-4)
    supernet = SupernetModule.load_from_checkpoint(result.folder / "checkpoints" / "search.ckpt", "cpu")
    assert supernet.architecture() == result.architecture


@pytest.mark.parametrize(
    "change", [{"_target_": "os.mkdir"}, {"custom": {"own": {"_target_": "os.mkdir", "_args_": ["made"]}}}]
)
def test_a_checkpoint_runs_nothing_but_a_space(data, tmp_path, change):
    path = tiny_search(data).folder / "checkpoints" / "retrain.ckpt"
    checkpoint = torch.load(path)
    checkpoint["hyper_parameters"]["network"]["space"] |= change
    torch.save(checkpoint, path)
    with pytest.raises(lnas.InputError, match="safely"):
        Classifier.load_from_checkpoint(path)
    assert not (tmp_path / "made").exists()
