"""`lnas.search` and its result, judged by what the model gets right."""

import json
import pickle
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import pytorch_lightning as pl
import samples
import torch
from samples import QUICK, TINY, tiny_search
from sklearn import metrics as reference
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

import lnas
from lnas.benchmark.soak import outcome
from lnas.data.adapter import FromDataset
from lnas.spaces.nb201 import NB201Space

DIGITS = load_digits(n_class=3)
IMAGES, NUMBERS = (DIGITS.images * 255 / 16).astype(np.uint8), 10 * DIGITS.target + 5
SEEN, UNSEEN = slice(400), slice(400, None)
PAIR = IMAGES[SEEN], NUMBERS[SEEN]
LEARNS = {"epochs": 10, "channels": 8, "cells": 3}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return lnas.search(
        lnas.Arrays(*PAIR, batch_size=16),
        space=NB201Space(channels=4, cells=3),
        method=lnas.ShapleyNas(permutations=6),
        budget={"params": "20k"},
        folder=tmp_path_factory.mktemp("run"),
        **QUICK | {"trainer": {"max_epochs": 4}, "retrain": LEARNS},
    )


def test_the_result_has_a_model_within_the_budget_that_labels_new_images(result):
    assert sum(weight.numel() for weight in result.model.parameters()) == result.params <= 20_000
    assert result.metrics["test"]["accuracy"]["value"] == result.test > 0.9
    assert result.metrics == json.loads((result.folder / "result.json").read_text())["metrics"]
    predicted, chances = result.predict(IMAGES[UNSEEN]), result.predict_proba(IMAGES[UNSEEN])
    assert predicted.dtype.kind == "i"
    assert np.mean(predicted == NUMBERS[UNSEEN]) > 0.85
    plain = result.model(torch.from_numpy(IMAGES[UNSEEN, None]) / 255).softmax(1)
    assert chances == pytest.approx(plain.detach().numpy(), abs=1e-4)
    scores = result.evaluate(IMAGES[UNSEEN], NUMBERS[UNSEEN])
    assert scores["accuracy"]["value"] == np.mean(predicted == NUMBERS[UNSEEN])
    assert scores["auc"]["value"] == pytest.approx(reference.roc_auc_score(NUMBERS[UNSEEN], chances, multi_class="ovr"))


def test_the_shapley_values_are_a_table_whose_winners_are_those_of_alpha(result):
    table = result.shapley_values
    assert list(table.columns) == ["edge", "operation", "value", "stderr"]
    assert (len(table), table.edge.nunique(), result.trials) == (24, 6, None)
    alpha = [a for a, edge in zip(result.alpha, NB201Space().candidates.edges, strict=True) if edge.operation != "none"]
    assert np.corrcoef(table.value, alpha)[0, 1] > 0.9


def test_another_process_loads_the_same_result_without_hydra(result, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES[UNSEEN])
    script = """
import sys, lnas
assert "torch" not in sys.modules and "pandas" not in sys.modules
import numpy as np
result = lnas.load(sys.argv[1])
print([result.predict(np.load("images.npy")).tolist(), result.metrics, len(result.shapley_values)])
method, quick = lnas.Naswot(samples=2), {"retrain": {"epochs": 0}, "export": {"report": False}}
lnas.search((np.load("images.npy"), np.arange(137) % 2), "nb201", method, **quick)
assert "hydra" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script, result.folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.strip() == str([result.predict(IMAGES[UNSEEN]).tolist(), result.metrics, 24])


def test_the_model_trains_on_and_is_exported_as_it_is_then(result, tmp_path):
    again, images = lnas.load(result.folder), torch.from_numpy(IMAGES[:32, None]) / 255
    model = again.model.train()
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(20):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.full((32,), 2)).backward()
        optimizer.step()
    assert set(again.predict(IMAGES[:32])) == {25}
    assert model.training
    session = onnxruntime.InferenceSession(again.export(tmp_path / "tuned.onnx"))
    assert set(session.run(None, {"images": images.numpy()})[0].argmax(1)) == {2}
    own = torch.export.load(again.export("pt2")).module()
    assert own(images).argmax(1).tolist() == [NUMBERS.tolist().index(n) for n in result.predict(IMAGES[:32])]
    with pytest.raises(lnas.InputError, match=r"\.pt2 or \.onnx"):
        again.export("model.tflite")


def test_a_result_that_has_been_used_can_be_sent_to_another_process(result):
    predicted = result.predict(IMAGES[UNSEEN])
    assert pickle.loads(pickle.dumps(result)).predict(IMAGES[UNSEEN]).tolist() == predicted.tolist()


def test_a_finished_search_serves_another_budget(result):
    smaller = lnas.reuse(
        result.folder, lnas.Arrays(*PAIR, batch_size=16), budget={"params": "6k"}, retrain={"epochs": 0}
    )
    assert (smaller.alpha, smaller.params <= 6000 < result.params) == (result.alpha, True)
    with pytest.raises(lnas.InputError, match="give it again as `data`"):
        lnas.reuse(result.folder, budget={"params": "4k"})


@pytest.mark.parametrize("method", ["shapley", "pnas", "random"])
def test_python_and_the_command_line_give_the_same_bits(cli, tmp_path, method):
    path = samples.write_npz(tmp_path / "a.npz", count=150)
    command = f"{TINY} data=npz data.path={path} space=nb201 method={method} pnas.surrogate_steps=3"
    command += "" if method == "shapley" else " evaluator.queries=4"
    methods = {
        "shapley": lnas.ShapleyNas(permutations=2),
        "pnas": lnas.DivsPnas(queries=4, surrogate_steps=3),
        "random": lnas.RandomSearch(queries=4),
    }
    called = tiny_search(lnas.Npz(path, batch_size=16), method=methods[method])
    assert outcome(called.folder) == outcome(cli(command).folder)
    assert method == "shapley" or called.trials.score.tolist() == lnas.load(called.folder).trials.score.tolist()


class Interrupts(pl.Callback):
    def __init__(self, epochs):
        self.left = epochs

    def on_train_epoch_start(self, *_):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt


@pytest.mark.parametrize("way", ["the same call", "resume", "the command line"])
def test_an_interrupted_search_resumes_to_the_same_bits(cli, tmp_path, way):
    data = lnas.Npz(samples.write_npz(tmp_path / "a.npz", count=150), batch_size=16)
    whole, handler, state = tiny_search(data), signal.getsignal(signal.SIGINT), torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        tiny_search(data, folder="cut", callbacks=[Interrupts(1)])
    assert signal.getsignal(signal.SIGINT) is handler
    with pytest.raises(lnas.InputError, match="not finished"):
        lnas.load("cut")
    if way == "the command line":
        assert cli("resume=cut").status == 0
    else:
        tiny_search(data, folder="cut") if way == "the same call" else lnas.resume("cut")
    assert outcome(tmp_path / "cut") == outcome(whole.folder)
    assert torch.equal(state, torch.get_rng_state())


def test_a_used_folder_refuses_other_settings_or_data_and_loses_nothing():
    first = tiny_search(PAIR, folder="run")
    with pytest.raises(lnas.InputError, match="seed: 0 in the run, 1 now"):
        tiny_search(PAIR, folder="run", seed=1)
    with pytest.raises(lnas.InputError, match="data has changed"):
        tiny_search((IMAGES[SEEN], NUMBERS[SEEN][::-1]), folder="run")
    assert tiny_search(PAIR, folder="run", callbacks=[Interrupts(0)]).metrics == first.metrics


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"space": "dart"}, "Did you mean darts"),
        ({"method": "shaply"}, "Did you mean shapley"),
        ({"method": lnas.ShapleyNas}, "subclass of lnas.methods.base.Search"),
        ({"budget": {"param": "5k"}}, "Did you mean budget.params"),
        ({"budget": {"params": 12}}, "minimum"),
        ({"budget": "50k"}, "budget='50k'"),
        ({"retrain": {"epochs": -1}}, "retrain.epochs=-1"),
        ({"retrian": {}}, "Did you mean retrain"),
        ({"shapley": {"permutations": 3}}, "ShapleyNas"),
        ({"metric": "r2"}, "metric=r2"),
        ({"callbacks": [print]}, "no Callback"),
        ({"callbacks": [pl.callbacks.LearningRateMonitor()]}, "needs a `logger`"),
        ({"batch_size": 8}, "belongs to the data"),
        ({"trainer": {"limit_test_batches": 1}}, "cannot be obeyed"),
        ({"architecture": "darts_v2", "method": "random"}, "takes no `method`"),
        ({"data": "absent"}, "does not exist"),
        ({"data": (IMAGES, NUMBERS[:9])}, "labels"),
    ],
)
def test_a_wrong_call_is_refused_by_name_and_leaves_nothing(tmp_path, monkeypatch, keywords, words):
    monkeypatch.setattr(pl.Trainer, "fit", lambda *_, **__: pytest.fail("It began to train."))
    with pytest.raises(lnas.InputError, match=words):
        lnas.search(**{"data": PAIR, "folder": "run"} | keywords)
    assert not any(tmp_path.iterdir())


def test_a_dataset_and_an_unnamed_operation_on_two_ranks():
    images, labels = torch.from_numpy(IMAGES[:, None]) / 127 - 1, torch.from_numpy(DIGITS.target)
    custom = {"own": lambda channels, stride, affine: torch.nn.Conv2d(channels, channels, 3, stride, 1)}
    space = NB201Space(channels=4, cells=3, operations=("nor_conv_3x3",), custom=custom)
    data = FromDataset(TensorDataset(images[SEEN], labels[SEEN]), batch_size=32)
    result = tiny_search(data, space=space, hardware={"devices": 2}, retrain=LEARNS)
    assert (result.world_size, result.test_examples) == (2, 80)
    assert min(result.test, np.mean(result.predict(images[UNSEEN]) == labels[UNSEEN].numpy())) > 0.8
    assert lnas.load(result.folder, space=space).predict(images[:9]).tolist() == result.predict(images[:9]).tolist()


def test_naswot_scores_a_cell_that_passes_nothing_on_lowest():
    space = NB201Space(channels=4, cells=3, operations=("none", "nor_conv_3x3"))
    trials = tiny_search(PAIR, space=space, method=lnas.Naswot(samples=30), retrain={"epochs": 0}).trials
    convolutions = trials.architecture.str.count("conv")
    assert np.corrcoef(trials.score, convolutions)[0, 1] > 0.5
    assert not trials.is_metric.any()


@pytest.mark.parametrize("name", ["shapley", "pnas", "random"])
def test_a_run_of_release_0_2_loads_and_scores_what_it_reported(tmp_path, name):
    folder = samples.stored_run(name, tmp_path)
    old, test = lnas.load(folder), samples.problem_of(folder).data.test
    images, labels = samples.contents(test)
    assert old.metrics["test"]["accuracy"]["value"] == old.test
    assert old.evaluate(images, labels)["accuracy"]["value"] == pytest.approx(old.test, abs=0.01)
    assert len(old.shapley_values if name == "shapley" else old.trials) in (70, 8)
