"""A layer that the tape lacks runs in PyTorch, between sweeps that compute the rest."""

import copy

import numpy as np
import pytest
import torch
from exactness import close, gradient, statistics, task_of
from torch import nn

from lnas.engine.executor import Executor
from lnas.nn.cell import Fixed
from lnas.nn.network import Network
from lnas.spaces.darts import DartsSpace

SHAPE = (3, 9, 7)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = nn.Parameter(torch.tensor(0.7))

    def forward(self, x):
        return self.factor * x.tanh()


class LinearExcite(nn.Module):
    """Its inner layers have no images for outputs, so the whole of it is left to PyTorch."""

    def __init__(self, width):
        super().__init__()
        self.gate = nn.Sequential(nn.Flatten(), nn.Linear(width, width), nn.Unflatten(1, (width, 1, 1)))

    def forward(self, x):
        return x * self.gate(x.mean((2, 3), keepdim=True))


class Aliased(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.LeakyReLU(0.3, inplace=True)

    def forward(self, x):
        return self.act(x) + x


class Shrinking(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x[:, :, self.calls - 1 :]


LAYERS = {
    "an activation": (lambda width: nn.Mish(), nn.Mish),
    "weights": (lambda width: nn.GroupNorm(2, width), nn.GroupNorm),
    "frozen weights": (lambda width: nn.GroupNorm(2, width).requires_grad_(False), nn.GroupNorm),
    "a user's class": (lambda width: Scaled(), Scaled),
    "an option without a rule": (lambda width: nn.Conv2d(width, width, 3, padding="same"), nn.Conv2d),
    "statistics": (lambda width: nn.BatchNorm2d(width, momentum=None), nn.BatchNorm2d),
    "other shapes inside": (LinearExcite, nn.Sequential),
    "a change in place": (lambda width: Aliased(), nn.LeakyReLU),
}


def supernet_with(layer):
    def own(width, stride, affine):
        first = nn.Conv2d(width, width, 3, stride, 1, bias=False)
        return nn.Sequential(first, nn.SiLU(), layer(width), nn.BatchNorm2d(width, affine=affine))

    torch.manual_seed(0)
    space = DartsSpace(channels=4, cells=3, blocks=1, operations=("skip_connect", "sep_conv_3x3"), custom={"own": own})
    return space.supernet(task_of(SHAPE))


def left_to_pytorch(executor):
    return {type(module) for program in executor.programs.values() for module in program.modules.values()}


@pytest.mark.parametrize("name", LAYERS)
def test_only_that_layer_leaves_the_tape_and_steps_equal_those_in_64_bits(name):
    supernet, images = supernet_with(LAYERS[name][0]), torch.rand(19, *SHAPE)
    plain, executor = copy.deepcopy(supernet.network).double(), Executor(supernet.network)
    gates = supernet.gates().requires_grad_()
    plain_gates = gates.detach().double().requires_grad_()
    for batch in (images, images[:6]):
        found, expected = executor(batch, gates)[0], plain(batch.double(), plain_gates.unbind())
        found.square().sum().backward(), expected.square().sum().backward()
        assert close(found, expected)
    assert left_to_pytorch(executor) == {LAYERS[name][1]}
    assert close(gradient(supernet.network), gradient(plain), 2e-2)
    assert close(gates.grad, plain_gates.grad, 2e-2)
    assert close(statistics(supernet.network), statistics(plain), 1e-5)


def test_coalitions_skip_and_reuse_around_such_layers():
    supernet, images = supernet_with(LAYERS["weights"][0]), torch.rand(37, *SHAPE)
    plain, executor = copy.deepcopy(supernet.network).double().eval(), Executor(supernet.network)
    present, rng = np.ones(len(supernet.players), bool), np.random.default_rng(0)
    with executor.scoring(supernet.gates(), supernet.owners, False) as batches:
        coalition = batches(images)
        for flips in (0, 1, 1, 3, 1, 5):
            present[rng.choice(len(present), flips)] ^= True
            gates = supernet.gates().double() * torch.from_numpy(present[supernet.owners])
            assert close(coalition(present), plain(images.double(), gates.unbind()))
    assert left_to_pytorch(executor) == {nn.GroupNorm}


def test_dropout_draws_what_it_would_in_pytorch():
    supernet, images = supernet_with(lambda width: nn.Dropout(0.5)), torch.rand(5, *SHAPE)
    executor = Executor(supernet.network)
    torch.manual_seed(1)
    found = executor(images, supernet.gates())[0]
    torch.manual_seed(1)
    assert close(found, supernet.network(images, supernet.gates().unbind()).double())
    assert left_to_pytorch(executor) == {nn.Dropout}


def test_an_output_that_changes_its_shape_is_not_written_to_the_buffer():
    layers = Fixed(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), Shrinking())
    executor, images = Executor(Network(task_of(SHAPE), [layers], nn.Identity())), torch.rand(5, *SHAPE)
    executor(images)
    with pytest.raises(RuntimeError, match="shape of Shrinking's output changes"):
        executor(images)
