"""`budget.time`, on a clock that only training moves."""

import re
import time
from types import SimpleNamespace

import pytest
import pytorch_lightning as pl
import samples
from samples import QUICK, QUIET

import lnas
from lnas.core import clock
from lnas.methods import forecast
from lnas.training import pace
from lnas.training.classifier import Classifier

STEP = 3.0


@pytest.fixture
def now(monkeypatch):
    """Steps take three times as long as the plan expects."""
    now, step = SimpleNamespace(seconds=0.0), Classifier.training_step
    start = time.time()

    def slow_step(self, *arguments):
        now.seconds += STEP
        return step(self, *arguments)

    for module in (clock, pace):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: start + now.seconds))
    monkeypatch.setattr(Classifier, "training_step", slow_step)
    monkeypatch.setattr(forecast, "_seconds", lambda work: STEP / 3)
    return now


class Rates(pl.Callback):
    def on_train_start(self, *_):
        self.rates = []

    def on_train_batch_start(self, trainer, *_):
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])


@pytest.mark.parametrize(("space", "method"), [("device", None), ("nb201", "shapley"), ("pnas", "pnas")])
def test_a_run_ends_in_time_with_its_schedule_complete(tmp_path, now, space, method):
    data, rates = samples.write_npz(tmp_path / "a.npz", count=200), Rates()
    retrain = {} if space == "device" else {"channels": 4, "cells": 3}
    settings = QUICK | {"budget": {"time": "200s"}, "retrain": retrain, "callbacks": [rates]}
    method = lnas.DivsPnas(blocks=2, surrogate_steps=3) if method == "pnas" else method
    result = lnas.search(data, space, method, folder=tmp_path / "run", **settings)
    assert 0.9 * 200 <= now.seconds <= 1.02 * 200
    assert rates.rates[-1] < 0.02 * rates.rates[0]
    assert result.predict(data).shape
    assert not any("callback" in warning or "diverged" in warning for warning in result.warnings)


def test_too_short_a_time_is_refused_with_one_that_is_enough(cli, now):
    refused = cli(QUIET, "budget.time=10s")
    assert refused.refused("budget.time=10 s cannot be met")
    minimum = int(re.search(r"about (\d+)s", refused.err)[1])
    assert cli(QUIET, f"budget.time={minimum}s").result["budget"] == {"time": minimum}
    assert now.seconds <= 1.1 * minimum


def test_a_resumed_training_spreads_the_rest_of_its_schedule_over_the_new_time(tmp_path, now):
    class Stop(Rates):
        def on_train_epoch_start(self, trainer, module):
            if now.seconds > 50:
                raise OSError("Full")

    data, first, second = samples.write_npz(tmp_path / "a.npz", count=200), Stop(), Rates()
    settings = QUICK | {"budget": {"time": 100}, "retrain": {"channels": 4, "cells": 3}, "folder": tmp_path / "run"}
    with pytest.raises(OSError, match="Full"):
        lnas.search(data, architecture=samples.NATS_CELLS[0], callbacks=[first], **settings)
    now.seconds = 0
    lnas.search(data, architecture=samples.NATS_CELLS[0], callbacks=[second], **settings)
    rates = first.rates + second.rates
    assert rates == sorted(rates, reverse=True)
    assert 90 <= now.seconds <= 102
