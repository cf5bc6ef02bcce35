import copy

import numpy as np
import pytest
import torch
from torch import nn

from lnas.data.npz import Npz
from lnas.methods.problem import Problem
from lnas.methods.settings import Retrain, Settings
from lnas.spaces.darts import DartsSpace
from lnas.training.cluster import Cluster
from lnas.training.muon import orthogonalised
from lnas.training.recipe import Recipe
from lnas.training.store import Store

RECIPE = Recipe(optimizer="muon", learning_rate=0.01, weight_decay=0.5)


def network():
    torch.manual_seed(0)
    return nn.ModuleList([nn.Conv2d(6, 4, 3), nn.Conv2d(6, 4, 3), nn.Conv2d(3, 9, 1), nn.Conv2d(4, 4, 3, groups=4)])


def step(optimizers, weights, seed):
    torch.manual_seed(seed)
    for weight in weights:
        weight.grad = torch.randn(weight.numel()).view_as(weight)
    for optimizer in optimizers:
        optimizer.step()


@pytest.mark.parametrize("shape", [(3, 5, 20), (2, 30, 7)])
def test_an_update_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrices = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalised(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-4, rtol=0)
    assert 0.65 < values.min() < values.max() < 1.2


def test_steps_are_those_of_pytorchs_muon_and_adamw():
    ours = list(network().parameters())
    mixes = [weight.dim() == 4 and weight.shape[1] > 1 for weight in ours]
    theirs = [nn.Parameter((w.flatten(1) if mixing else w).clone()) for w, mixing in zip(ours, mixes, strict=True)]
    matrices, rest = ([w for w, mixing in zip(theirs, mixes, strict=True) if mixing == kind] for kind in (True, False))
    references = [
        torch.optim.Muon(matrices, 0.01, 0.5, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, weight_decay=0.5),
    ]
    optimizer = RECIPE.build_optimizer(ours)
    for seed in range(5):
        step([optimizer], ours, seed), step(references, theirs, seed)
    for found, expected, start in zip(ours, theirs, network().parameters(), strict=True):
        assert (found - expected.view_as(found)).norm() < 0.03 * (found - start).norm()  # PyTorch's is in 16 bits.
        assert found.grad is not None


def test_a_restored_state_goes_on_exactly():
    weights = list(network().parameters())
    optimizer = RECIPE.build_optimizer(weights)
    step([optimizer], weights, 0)
    twins = copy.deepcopy(weights)
    restored = RECIPE.build_optimizer(twins)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    step([optimizer], weights, 1), step([restored], twins, 1)
    assert all(map(torch.equal, weights, twins))


@pytest.mark.parametrize(
    ("images", "optimizer", "epochs"), [(1280, "adamw", 60), (1280, "muon", 20), (3840, "muon", 16), (6400, "muon", 20)]
)
def test_automatic_epochs_are_fewer_only_on_few_images(tmp_path, images, optimizer, epochs):
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(256, size=(images + 20, 4, 4, 3), dtype=np.uint8), np.arange(images + 20) % 2
    parts = {"train_images": pixels[20:], "train_labels": labels[20:], "test_images": pixels[:20]}
    np.savez(tmp_path / "a.npz", **parts, test_labels=labels[:20])
    settings = Settings(retrain=Retrain(optimizer=optimizer, valid_fraction=0))
    problem = Problem(Npz(tmp_path / "a.npz"), DartsSpace(), settings, Store(tmp_path, Cluster()))
    assert problem.retraining.epochs == epochs
