import numpy as np
import pytest
import torch

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.engine.executor import Executor
from lnas.nn.cost import count, itemise
from lnas.nn.resnet import resnet
from lnas.spaces.budget import Budget
from lnas.spaces.device import DeviceSpace, Shape
from lnas.spaces.device_sizer import DeviceSizer

SPACE, TASK = DeviceSpace(), Task((3, 32, 32), tuple("0123456789"))


def sizer_of(task=TASK, space=SPACE, **limits):
    return DeviceSizer(space, task, space.largest, Budget(**limits))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 8, 8), (5, 33, 47), (3, 4, 90)])
def test_the_work_that_is_worked_out_is_what_the_network_does(shape):
    task, rng = Task(shape, ("a", "b", "c")), np.random.default_rng(shape)
    for _ in range(5):
        cell = sizer_of(task, macs=2e6).filled(SPACE.sample(rng))
        network = SPACE.network(cell, task, SPACE.size)
        assert SPACE.decode(cell).work(task).tolist() == itemise(network, task)[0].tolist()
        assert network(torch.rand(2, *shape)).shape == (2, 3)
        assert Architecture.parse(str(cell)) == cell


def test_the_stock_network_is_a_resnet():
    layers = ("residual",) * 9
    twenty = SPACE.encode(Shape(1, "full", "mean", (16, 32, 64), layers))
    assert sizer_of().cost(twenty, SPACE.size) == count(resnet(TASK, 16, 3), TASK)
    assert sizer_of().cost(twenty, SPACE.size).params == 272_474  # The usual figure for ResNet-20 with projections.
    for limit in (20_000, 80_000, 2_000_000):
        stock = SPACE.decode(sizer_of(params=limit).stock())
        assert (stock.head, set(stock.layers) - {"skip"}) == ("mean", {"residual"})
    assert sizer_of(space=DeviceSpace(stock=False), params=80_000).stock() is None


def test_every_network_of_a_search_is_within_its_budget_and_most_nearly_fill_it():
    rng, shares = np.random.default_rng(0), []
    for _ in range(30):
        limits = {"params": int(10 ** rng.uniform(3.5, 6)), "macs": int(10 ** rng.uniform(5, 7.5))}
        sizer = sizer_of(**limits)
        for cell in [sizer.filled(SPACE.sample(rng)), *sizer.baselines(), *filter(None, [sizer.stock()])]:
            SPACE.check(cell)
            cost = sizer.cost(cell, SPACE.size)
            shares.append(max(cost.params / limits["params"], cost.macs / limits["macs"]))
    assert max(shares) <= 1
    assert np.quantile(shares, 0.2) > 0.8


def test_the_stated_minimum_is_met():
    with pytest.raises(InputError, match="minimum") as refusal:
        sizer_of(params=100).check()
    minimum = int(str(refusal.value).split()[-2].replace(",", ""))
    sizer = sizer_of(params=minimum)
    assert all(sizer.cost(cell, SPACE.size).params == minimum for cell in sizer.baselines())
    with pytest.raises(InputError):
        sizer_of(params=minimum - 1).check()


def test_a_search_keeps_to_the_given_blocks():
    space = DeviceSpace(operations=("inverted",))
    assert all(map(space.has, sizer_of(space=space, params=50_000).baselines()))
    with pytest.raises(ValueError, match="inverted"):
        DeviceSpace(operations=("invertd",))


def test_the_engine_runs_every_block():
    task, images = Task((3, 12, 12), ("a", "b")), torch.rand(4, 3, 12, 12)
    supernet = DeviceSpace(channels=4).supernet(task)
    expected = supernet.network(images, supernet.gates().unbind())
    assert torch.allclose(Executor(supernet.network, True)(images, supernet.gates())[0], expected, atol=1e-4)
