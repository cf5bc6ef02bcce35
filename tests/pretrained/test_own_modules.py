import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import lnas

QUIET = {"progress": False, "export": {"pt2": False, "report": False}, "hardware": {"accelerator": "cpu"}}
QUIET |= {"compile": False}
FEW = lnas.ShapleyNas(permutations=4, batch_size=4)


class Planted(nn.Module):
    """Half of `first` copies its other half, and `idle` adds nothing. It is written as people write networks."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 16, 3, padding=1), nn.Conv2d(16, 8, 3, padding=1)
        self.idle = nn.Sequential(nn.Conv2d(8, 32, 1), nn.ReLU(inplace=True), nn.Conv2d(32, 8, 1))
        self.last = nn.Linear(8 * 2 * 2, 3)
        with torch.no_grad():
            self.first.weight[8:], self.first.bias[8:] = 2 * self.first.weight[:8], 2 * self.first.bias[:8]
            self.idle[2].weight.zero_(), self.idle[2].bias.zero_()
            self.last.weight *= 50

    def forward(self, x):
        x = F.relu(self.second(F.relu(self.first(x), inplace=True)))
        x += self.idle(x)
        x = F.avg_pool2d(x, 4)
        return self.last(x.view(x.size(0), 32))


@pytest.fixture
def planted():
    """With images that it labels without fault."""
    torch.manual_seed(0)
    model, images = Planted().eval(), F.interpolate(torch.rand(300, 3, 4, 4), 8).mul(255).round() / 255
    with torch.no_grad():
        model.last.bias -= model(images).mean(0)
        return model, images, model(images).argmax(1)


def test_what_is_worth_nothing_goes_and_the_cut_computes_the_same(planted, tmp_path):
    model, images, labels = planted
    before, needed = copy.deepcopy(model.state_dict()), 8 * 28 + 8 * (8 * 9 + 1) + 99
    frozen = {"epochs": 1, "learning_rate": 1e-9}
    result = lnas.prune(model, (images, labels), {"params": needed}, folder=tmp_path, retrain=frozen, **QUIET)
    values = result.shapley_values.groupby("edge").value.sum()
    assert abs(values["first"]) + abs(values["idle.0"]) < 0.01 * values["second stream"]
    assert [part.kept for part in result.pretrained.parts] == [8, 8, 0]
    assert result.params == sum(weight.numel() for weight in result.model.parameters()) == needed
    assert (result.model(images) - model(images)).norm() < 0.02 * model(images).norm()
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert torch.equal(pickle.loads(pickle.dumps(result.model))(images), result.model(images))
    space = lnas.PretrainedSpace(model=model, shape=(3, 8, 8))
    assert np.mean(lnas.load(tmp_path, space=space).predict(images) == labels.numpy()) > 0.95

    with torch.no_grad():
        model.second.bias += 1
    with pytest.raises(lnas.InputError, match="module has changed"):
        lnas.prune(model, (images, labels), {"params": needed}, folder=tmp_path, retrain=frozen, **QUIET)


class Repeating(Planted):
    def forward(self, x):
        x = F.relu(self.second(F.relu(self.first(x))))
        return self.last(F.adaptive_avg_pool2d(self.idle(self.idle(x)), 2).flatten(1))


def test_large_images_keep_their_size_and_a_repeated_layer_is_counted_as_it_is_built(tmp_path):
    data = torch.rand(30, 3, 72, 80), torch.arange(30) % 3
    result = lnas.prune(
        Repeating(), data, {"params": 2000}, folder=tmp_path, retrain={"epochs": 1}, method=FEW, **QUIET
    )
    assert result.pretrained.sides == (72, 80)
    assert result.params == sum(weight.numel() for weight in result.model.parameters()) <= 2000


def test_orders_that_are_scored_side_by_side_give_the_same_values(planted, tmp_path):
    alone, together = (
        lnas.prune(
            planted[0],
            planted[1:],
            folder=tmp_path / str(width),
            method=FEW,
            **QUIET | {"retrain": {"epochs": 0}, "hardware": {"accelerator": "cpu", "side_by_side": width}},
        ).shapley_values.value
        for width in (1, 3)
    )
    assert alone.max() > 0.001
    assert np.allclose(alone, together, atol=1e-5)


class Branching(Planted):
    def forward(self, x):
        return super().forward(x if x.mean() > 0 else -x)


class Silent(Planted):
    def forward(self, x):
        x.mul_(2)
        return super().forward(x)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (Branching, "Branching cannot be cut.*control flow"),
        (Silent, "Silent cannot be cut.*in place"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(192, 3)), "Sequential is not supported"),
        (lambda: nn.Sequential(Planted(), nn.Linear(3, 5)), r"gives outputs shaped \(5,\)"),
    ],
)
def test_a_module_that_cannot_be_cut_is_refused_by_name(planted, tmp_path, build, words):
    with pytest.raises(lnas.InputError, match=words):
        lnas.prune(build(), planted[1:], folder=tmp_path / "run", **QUIET)
    assert not (tmp_path / "run").exists()
