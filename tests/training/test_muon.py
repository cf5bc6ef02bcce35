import copy

import pytest
import torch
from torch import nn

from lnas.training.muon import orthogonalised
from lnas.training.recipe import Recipe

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
