"""The engine against PyTorch's own eager computation in double precision."""

import copy

import numpy as np
import pytest
import torch
from exactness import close, gradient, statistics, task_of
from torch import nn

from lnas import Architecture, InputError
from lnas.engine.executor import Executor
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace
from lnas.spaces.dense import DenseSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

SUPERNETS = {
    "darts": (DartsSpace(channels=8, cells=3, blocks=2), (3, 11, 14)),
    "darts whole": (DartsSpace(channels=5, cells=3, blocks=2, partial_channels=1), (1, 8, 8)),
    "darts imagenet": (DartsSpace(channels=8, cells=3, blocks=1, stem="imagenet"), (3, 50, 50)),
    "nb201": (NB201Space(channels=4, cells=3), (3, 9, 9)),
    "pnas": (PnasSpace(channels=4, cells=3, blocks=1), (3, 12, 12)),
    "dense": (DenseSpace(channels=4, cells=3, blocks=2), (3, 10, 10)),
    "mobilenet": (MobileSpace(channels=4, cells=7), (3, 40, 40)),
}


@pytest.fixture(params=SUPERNETS)
def case(request):
    torch.manual_seed(0)
    space, shape = SUPERNETS[request.param]
    supernet = space.supernet(task_of(shape))
    supernet.alpha.normal_()
    return supernet, torch.rand(19, *shape), torch.randint(3, (19,))


def test_a_weight_step_has_the_plain_outputs_gradients_and_statistics(case):
    supernet, images, labels = case
    plain = copy.deepcopy(supernet.network).double()
    gates = supernet.gates().requires_grad_()
    plain_gates = gates.detach().double().requires_grad_()
    logits = Executor(supernet.network, compile=True)(images, gates)[0]
    expected = plain(images.double(), plain_gates.unbind())
    for each in (logits, expected):
        nn.functional.cross_entropy(each, labels).backward()
    assert close(logits, expected)
    assert close(gradient(supernet.network), gradient(plain), 2e-2)
    assert close(gates.grad, plain_gates.grad, 2e-2)
    assert close(statistics(supernet.network), statistics(plain), 1e-5)


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("batch_statistics", [False, True])
def test_skipping_and_reuse_equal_a_full_pass_with_zeroed_gates(case, compile, batch_statistics):
    supernet, images, _ = case
    supernet.network(images)  # So that the running statistics are not trivial.
    plain = copy.deepcopy(supernet.network).double().train(batch_statistics)
    before, rng = statistics(supernet.network), np.random.default_rng(0)
    present = np.ones(len(supernet.players), bool)
    with Executor(supernet.network, compile).scoring(supernet.gates(), supernet.owners, batch_statistics) as batches:
        for batch in (images, images[:5]):
            coalition = batches(batch)
            for flips in (0, 1, 1, 3, 1, 5):
                present[rng.choice(len(present), flips)] ^= True
                gates = supernet.gates().double() * torch.from_numpy(present[supernet.owners])
                assert close(coalition(present), plain(batch.double(), gates.unbind()))
    assert torch.equal(statistics(supernet.network), before)
    assert all(module.training for module in supernet.network.modules())


@pytest.mark.parametrize(("space", "name"), [(DartsSpace(), "shapley_imagenet"), (PnasSpace(), "pnasnet5")])
def test_retraining_with_dropped_paths_and_the_auxiliary_head(space, name):
    torch.manual_seed(1)
    network = space.network(Architecture.parse(name), task_of((3, 16, 16)), Size(6, 4), auxiliary=True)
    plain, images = copy.deepcopy(network).double(), torch.rand(10, 3, 16, 16)
    gates = (torch.rand(len(network.edges), 10) < 0.8) / 0.8
    fast = Executor(network, compile=True)(images, gates)
    expected = Executor(plain, compile=False)(images.double(), gates.double())
    for logits, auxiliary in (fast, expected):
        (logits.square().mean() + auxiliary.square().mean()).backward()
    assert close(fast[0], expected[0])
    assert close(fast[1], expected[1])
    assert close(gradient(network), gradient(plain), 2e-2)


def test_compile_true_refuses_an_operation_that_the_engine_lacks():
    space = NB201Space(channels=4, cells=3, custom={"mish": lambda channels, stride, affine: nn.Mish()})
    supernet, images = space.supernet(task_of((3, 8, 8))), torch.rand(4, 3, 8, 8)
    expected = supernet.network(images, supernet.gates().unbind()).double()
    assert close(Executor(supernet.network)(images, supernet.gates())[0], expected)
    with pytest.raises(InputError, match="mish"):
        Executor(supernet.network, compile=True)(images, supernet.gates())


def test_a_narrow_network_trains_eagerly():
    """Its strided 1×1 convolutions once ended the process."""
    torch.manual_seed(0)
    network = DartsSpace(channels=8, cells=3, blocks=2, partial_channels=4).supernet(task_of((3, 12, 12))).network
    plain, images = copy.deepcopy(network).double(), torch.rand(10, 3, 12, 12)
    for _ in range(5):
        Executor(network, compile=False)(images)[0].square().sum().backward()
        plain(images.double()).square().sum().backward()
    assert close(gradient(network), gradient(plain), 2e-2)
