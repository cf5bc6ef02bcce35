"""Metrics against scikit-learn's, intervals against their coverage, and losses against their closed-form optimum."""

import time

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from lnas import InputError
from lnas.core.task import Task
from lnas.tasks import objective_of
from lnas.training.tally import Tally


def objective(count, kind="single_label", **fields):
    return objective_of(Task((1,), tuple(map(str, range(count))), kind=kind, **fields))


def evaluated(kind, outputs, labels):
    tally = Tally(objective(outputs.shape[1], kind))
    for part in zip(outputs.split(50), labels.split(50), strict=True):
        tally.add(*part)
    return tally.evaluation()


def values(evaluation):
    return {name: score["value"] for name, score in evaluation.metrics.items()}


def classified(classes, count=128, lead=2.0):
    labels = torch.randint(classes, (count,)) * (torch.arange(count) > 9)
    return torch.randn(count, classes).scatter_add(1, labels[:, None], torch.full((count, 1), lead)), labels


@pytest.mark.parametrize("classes", [2, 3, 8])
def test_one_label(classes):
    torch.manual_seed(classes)
    logits, labels = classified(classes, lead=1.0)
    evaluation, guesses, chances = evaluated("single_label", logits, labels), logits.argmax(1), logits.softmax(1)
    expected = {
        "accuracy": reference.accuracy_score(labels, guesses),
        "balanced_accuracy": reference.balanced_accuracy_score(labels, guesses),
        "f1": reference.f1_score(labels, guesses, average="macro"),
        "auc": reference.roc_auc_score(labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
        "top5": ((logits > logits.gather(1, labels[:, None])).sum(1) < 5).float().mean().item(),
    }
    recalls = reference.recall_score(labels, guesses, average=None)
    assert values(evaluation) == pytest.approx(expected | {f"recall/{n}": r for n, r in enumerate(recalls)}, abs=1e-6)
    assert evaluation.confusion == reference.confusion_matrix(labels, guesses).tolist()
    assert evaluation.metrics["recall/1"]["examples"] == (labels == 1).sum()


def test_a_class_that_a_split_lacks_is_left_out_of_the_means():
    logits, labels = torch.tensor([[2.0, 0, 0], [0, 0, 2], [0, 2, 0], [0, 2, 0]]), torch.tensor([0, 0, 1, 1])
    found = values(evaluated("single_label", logits, labels))
    assert (found["balanced_accuracy"], "recall/2" in found) == (0.75, False)
    assert "auc" not in values(evaluated("single_label", logits[:2], labels[:2]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes", [250, 50_000])
def test_many_classes_take_linear_time(classes):
    torch.manual_seed(0)
    (logits, labels), started = classified(classes, lead=3.0), time.process_time()
    evaluation = evaluated("single_label", logits, labels)
    assert time.process_time() - started < 2
    assert values(evaluation) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, logits.argmax(1)),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, logits.argmax(1)),
            "top5": ((logits > logits.gather(1, labels[:, None])).sum(1) < 5).sum().item() / 128,
        }
    )
    assert (evaluation.majority, evaluation.confusion) == (np.bincount(labels).max() / 128, None)


def test_several_labels():
    torch.manual_seed(0)
    labels = (torch.rand(120, 4) < 0.3).float()
    logits = torch.randn(120, 4) + 2 * labels - 1
    found, guesses = values(evaluated("multi_label", logits, labels)), logits > 0
    balanced = [reference.balanced_accuracy_score(*pair) for pair in zip(labels.T, guesses.T, strict=True)]
    assert found["f1"] == pytest.approx(reference.f1_score(labels, guesses, average="micro"))
    assert found["auc"] == pytest.approx(reference.roc_auc_score(labels, logits))
    assert found["balanced_accuracy"] == pytest.approx(np.mean(balanced))
    assert found["recall/3"] == pytest.approx(reference.recall_score(labels[:, 3], guesses[:, 3]))


@pytest.mark.parametrize(("mean", "unit"), [(0, 1), (0, 1e-6), (2000, 1)])
def test_numbers_in_any_unit(mean, unit):
    torch.manual_seed(0)
    labels = mean + unit * torch.randn(100, 2)
    outputs = labels + unit * torch.randn(100, 2) / 2
    true, predicted = labels.double(), outputs.double()
    assert values(evaluated("regression", outputs, labels)) == pytest.approx(
        {
            "r2": reference.r2_score(true, predicted),
            "rmse": reference.mean_squared_error(true, predicted) ** 0.5,
            "mae": reference.mean_absolute_error(true, predicted),
        },
        rel=1e-5,
    )


def test_intervals_cover_the_true_value_about_19_times_in_20():
    """Two normal distributions one deviation apart have an AUC of Φ(1/√2), and a balanced accuracy of Φ(1/2)."""
    torch.manual_seed(0)
    truth, covered = {"auc": 0.7602, "balanced_accuracy": 0.6915, "mae": (2 / np.pi) ** 0.5}, []
    labels, metrics = (torch.arange(200) < 40).long(), objective(2).metrics() | objective(1, "regression").metrics()
    for _ in range(100):
        chances = torch.stack([torch.zeros(200), torch.randn(200) + labels - 0.5], 1).softmax(1)
        cases = [(chances, labels), (chances, labels), (torch.randn(200, 1), torch.zeros(200, 1))]
        scores = [metrics[name].score(metrics[name].measure, *case) for name, case in zip(truth, cases, strict=True)]
        covered.append([s["interval"][0] < t < s["interval"][1] for s, t in zip(scores, truth.values(), strict=True)])
    assert all(0.88 <= share < 1 for share in np.mean(covered, 0))


def test_a_perfect_score_on_three_rare_examples_is_not_certain():
    labels = (torch.arange(100) < 3).long()
    metrics = evaluated("single_label", 9.0 * torch.eye(2)[labels], labels).metrics
    assert all(metrics[name]["interval"][0] < 0.5 for name in ("auc", "balanced_accuracy"))


@pytest.mark.parametrize("kind", ["single_label", "multi_label"])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("rare", "is_named"), [(3, False), (8, True)])
def test_a_rare_class_is_named_wherever_it_is_more_common_than_usual(kind, smoothing, rare, is_named):
    """Of 100 equal inputs, `rare` have a class that 5 % of all examples have. The loss's minimum decides."""
    labels = (torch.arange(100) < rare).long()
    labels, shares = (labels, (0.95, 0.05)) if kind == "single_label" else (labels[:, None].float(), (0.05,))
    task, logits = objective(len(shares), kind, target_mean=shares), torch.linspace(-3, 3, 61)
    outputs = [torch.tensor([0, logit][-len(shares) :]).expand(100, -1) for logit in logits]
    best = logits[np.argmin([task.loss(each, labels, smoothing) for each in outputs])]
    assert (task.metric, bool(best > 0)) == ("balanced_accuracy", is_named)


@pytest.mark.parametrize("kind", ["single_label", "multi_label"])
@pytest.mark.parametrize("centre", [-3.0, 0.0, 1.0])
def test_offsets_move_the_threshold_to_the_middle_of_two_classes_of_equal_spread(kind, centre):
    rare = torch.arange(20_000) % 20 == 0
    margins = centre + rare.float() - 0.5 + 0.5 * torch.randn(len(rare), generator=torch.Generator().manual_seed(0))
    if kind == "single_label":
        task, outputs, labels = (
            objective(2, target_mean=(0.95, 0.05)),
            torch.stack([0 * margins, margins], 1),
            rare.long(),
        )
    else:
        task, outputs, labels = objective(1, kind, target_mean=(0.05,)), margins[:, None], rare[:, None].float()
    assert float(task.offsets(task.keep(outputs), labels)[-1]) == pytest.approx(-centre, abs=0.05)
    assert task.effective_share() == pytest.approx(4 * 0.05 * 0.95)
    # Without a rare example there is nothing to go by.
    assert not task.offsets(task.keep(outputs[~rare]), labels[~rare]).any()


def test_even_classes_keep_accuracy_and_a_metric_must_suit_the_task():
    assert objective(2, target_mean=(0.6, 0.4)).metric == "accuracy"
    with pytest.raises(InputError, match="mae, r2, rmse"):
        objective(1, "regression", metric="accuracy")
