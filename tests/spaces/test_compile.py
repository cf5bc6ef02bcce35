"""`torch.compile` takes each network as one graph."""

import numpy as np
import pytest
import torch
from exactness import task_of

from lnas.spaces.darts import DartsSpace
from lnas.spaces.dense import DenseSpace
from lnas.spaces.device import DeviceSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

TASK = task_of((3, 32, 32))
SPACES = [DartsSpace(blocks=1), PnasSpace(blocks=1), DenseSpace(blocks=2), NB201Space(), MobileSpace(), DeviceSpace()]


def assert_one_graph(network, *arguments):
    torch.compiler.reset()
    compiled = torch.compile(network, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*arguments), network(*arguments))


@pytest.mark.parametrize("space", SPACES, ids=lambda space: space.name)
def test_a_deployed_network(space):
    network = space.network(space.sample(np.random.default_rng(0)), TASK, space.smallest)
    assert_one_graph(network, torch.rand(2, *TASK.shape))


def test_a_supernet_with_its_gates():
    operations = ("none", "max_pool_3x3", "skip_connect", "dil_conv_3x3")
    supernet = DartsSpace(channels=4, cells=3, blocks=2, partial_channels=2, operations=operations).supernet(TASK)
    assert_one_graph(supernet.network, torch.rand(2, *TASK.shape), supernet.gates().unbind())
