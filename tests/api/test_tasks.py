"""Each kind of task, from arrays to a score that only a model which has learnt can reach."""

import csv

import numpy as np
import pytest
import samples
import torch
from samples import tiny_search
from sklearn import metrics as reference
from sklearn.datasets import load_digits

import lnas
from lnas.spaces.nb201 import NB201Space
from lnas.training import checkpoints
from lnas.training.classifier import Classifier

DIGITS = load_digits()
IMAGES, DIGIT = (DIGITS.images * 255 / 16).astype(np.uint8), DIGITS.target
SEEN, UNSEEN = slice(800), slice(800, None)
SPACE = NB201Space(channels=4, cells=3, operations=("skip_connect", "nor_conv_3x3"))
LEARNS = {"epochs": 12, "channels": 8, "cells": 3}
TARGETS = {
    "multi_label": np.stack([DIGIT % 2 == 0, DIGIT > 4, DIGIT == 0], 1).astype(int),
    "regression": 5000 + IMAGES[:, :4].mean((1, 2)),
}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def learnt(labels, **settings):
    data = lnas.Arrays(IMAGES[SEEN], labels[SEEN], batch_size=32, shift=0)
    return tiny_search(data, space=SPACE, **{"retrain": LEARNS} | settings)


def test_several_labels():
    labels = TARGETS["multi_label"]
    result = learnt(labels, export={"pt2": False})
    assert (result.task, result.test) == ("multi_label", result.metrics["test"]["f1"]["value"])
    assert min(result.test, reference.f1_score(labels[UNSEEN], result.predict(IMAGES[UNSEEN]), average="micro")) > 0.8
    assert reference.roc_auc_score(labels[UNSEEN], result.predict_proba(IMAGES[UNSEEN])) > 0.9
    assert result.shapley_values.value.abs().max() > 0
    assert "recall of 2" in (result.folder / "report.html").read_text("utf-8")


def test_a_number_far_from_zero_in_python_the_export_and_the_command_line(cli, tmp_path):
    labels = TARGETS["regression"]
    result = learnt(labels, metric="MAE", export={"onnx": False}, retrain=LEARNS | {"auxiliary_weight": 0.4})
    predicted = result.predict(IMAGES[UNSEEN])
    assert min(result.test, reference.r2_score(labels[UNSEEN], predicted)) > 0.7
    assert result.evaluate(IMAGES[UNSEEN], labels[UNSEEN])["mae"]["value"] == pytest.approx(
        np.abs(predicted - labels[UNSEEN]).mean(), abs=1e-3
    )
    assert "Test MAE" in str(result)
    assert not any("model" in warning for warning in result.warnings)
    exported = torch.export.load(result.folder / "model.pt2").module()(torch.from_numpy(IMAGES[UNSEEN, None]) / 255)
    assert exported[:, 0].numpy() == pytest.approx(predicted, abs=0.01)
    samples.save(IMAGES[800], tmp_path / "new" / "one.png")
    (row,) = csv.DictReader(cli(["predict", str(result.folder), "new"], bare=True).out.splitlines())
    assert float(row["predicted(value)"]) == pytest.approx(predicted[0], abs=0.01)
    with pytest.raises(lnas.InputError, match="no probabilities"):
        result.predict_proba(IMAGES[:1])


def test_a_class_of_one_in_twenty_is_found_by_default_although_accuracy_would_ignore_it():
    """The rare class is slightly brighter, and so seldom the likelier one."""
    rng = np.random.default_rng(0)
    labels = np.arange(3000) % 20 == 0
    level = rng.normal(110, 12, 3000) + 18 * labels
    images = (level[:, None, None] + rng.normal(0, 20, (3000, 8, 8))).clip(0, 255).astype(np.uint8)
    recalls = {}
    for metric in ("auto", "accuracy"):
        data, retrain = (images[:1000], labels[:1000]), {"epochs": 5, "channels": 4, "cells": 3}
        cell = samples.NATS_CELLS[0]
        result = tiny_search(data, method=None, architecture=cell, metric=metric, retrain=retrain)
        recalls[result.metric] = reference.recall_score(labels[1000:], result.predict(images[1000:]), average=None)
        assert result.test == result.metrics["test"]["accuracy"]["value"]
    assert min(recalls["balanced_accuracy"]) > 0.6
    assert recalls["accuracy"][1] < 0.2


def test_a_rare_class_is_found_although_its_examples_were_learnt_by_heart(tmp_path):
    """Coarse noise makes each image easy to remember, and the class shows only in its mean."""
    rng = np.random.default_rng(0)
    labels = np.arange(2400) % 10 == 0
    noise = rng.normal(0, 40, (2400, 8, 8, 3))
    images = (110 + 9 * labels[:, None, None, None] + noise).clip(0, 255).astype(np.uint8)
    data = lnas.Arrays(images[:200], labels[:200], valid=(images[200:400], labels[200:400]), shift=0, batch_size=32)
    retrain = {"epochs": 25, "channels": 8, "cells": 3, "optimizer": "adamw", "learning_rate": 0.01}
    result = tiny_search(data, method=None, architecture=samples.NATS_CELLS[0], retrain=retrain, export={"onnx": False})
    unseen, truth = torch.from_numpy(images[400:]).permute(0, 3, 1, 2) / 255, labels[400:]
    predicted = result.predict(unseen)
    assert min(reference.recall_score(truth, predicted, average=None)) > 0.5
    path = result.folder / "checkpoints" / "retrain.ckpt"
    module = Classifier.load_from_checkpoint(path, "cpu").eval()
    for model in (module.network, torch.export.load(result.folder / "model.pt2").module()):
        assert np.mean(model(unseen).argmax(1).numpy() == predicted) > 0.999
    module.load_state_dict(checkpoints.load(path)["state_dict"])  # As training left it.
    assert reference.recall_score(truth, module.network(unseen).argmax(1)) < 0.42


@pytest.mark.parametrize("kind", TARGETS)
@pytest.mark.parametrize(
    "method",
    [
        lnas.FirstOrderDarts(),
        lnas.DivsPnas(queries=3, surrogate_steps=2),
        lnas.DivsEvolution(queries=3),
        lnas.ShapleyNas(permutations=2, smoothing=0.25),
    ],
    ids=lambda method: method.title,
)
def test_every_method_serves_every_task_and_a_vote_scores_what_it_predicts(kind, method):
    labels = TARGETS[kind]
    data = lnas.Arrays(IMAGES[:100], labels[:100], test=(IMAGES[100:160], labels[100:160]), batch_size=16)
    shortlist = {"size": 2, "combine": "vote", "selection": "top"} if method.title == "DARTS" else {}
    result = tiny_search(data, space=SPACE, method=method, shortlist=shortlist, hardware={"side_by_side": 2})
    predicted = result.predict(IMAGES[100:160])
    score = reference.r2_score if kind == "regression" else lambda *pair: reference.f1_score(*pair, average="micro")
    assert result.test == pytest.approx(score(labels[100:160], predicted), abs=1e-3)


def test_candidates_are_ranked_by_the_chosen_metric_of_which_less_may_be_better():
    result = learnt(TARGETS["regression"], method=lnas.RandomSearch(queries=3), metric="rmse", retrain={"epochs": 0})
    errors = -result.trials.score
    assert (errors > 0).all()
    assert result.metrics["valid"]["rmse"]["value"] == errors.min()
    assert str(result.architecture) == result.trials.architecture[errors.idxmin()]
