from itertools import product

import numpy as np
import pytest

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.nn.cost import count
from lnas.spaces.base import Size
from lnas.spaces.budget import PARAMS, Budget
from lnas.spaces.darts import DartsSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.sizer import Prices, Sizer
from lnas.spaces.thinning import thinned

TASK = Task((3, 32, 32), ("a", "b"))


def test_the_derived_network_is_the_best_within_the_budget_by_brute_force():
    space = MobileSpace(channels=8, cells=7, operations=("none", "mbconv3_3x3", "mbconv6_7x7"))
    every = [space.join(blocks) for blocks in product(*(node.blocks() for node in space.nodes))]
    macs = {cell: count(space.network(cell, TASK, space.size), TASK).macs for cell in every}
    rng = np.random.default_rng(0)
    for limit in np.quantile(list(macs.values()), [0, 0.1, 0.3, 0.6, 1]).astype(int).tolist():
        alpha = dict(zip(space.candidates.edges, rng.normal(size=len(space.candidates.edges)), strict=True))
        best = max((cell for cell in every if macs[cell] <= limit), key=lambda cell: sum(map(alpha.get, cell.edges)))
        assert Sizer(space, TASK, space.size, Budget(macs=limit, cut="operations")).derive([*alpha.values()]) == best


@pytest.mark.parametrize("limit", [20_000, 300_000])
def test_width_and_depth_fill_the_budget(limit):
    sizer, cell = Sizer(DartsSpace(), TASK, Size(36, 20), Budget(params=limit)), Architecture.parse("darts_v2")
    size = sizer.size_for(cell)
    assert sizer.cost(cell, size).params <= limit < sizer.cost(cell, Size(size.channels + 1, size.cells)).params
    assert size.cells < 20


def test_the_stated_minimum_is_the_true_one():
    def prices(limit):
        return Sizer(DartsSpace(), TASK, Size(36, 20), Budget(params=limit)).prices

    with pytest.raises(InputError, match="minimum") as refusal:
        prices(100)
    minimum = int(str(refusal.value).split()[-2].replace(",", ""))
    prices(minimum)
    with pytest.raises(InputError):
        prices(minimum - 1)


@pytest.mark.parametrize(
    ("text", "amount"), [("300k", 300_000), ("1.5M", 1_500_000), ("0.29m", 290_000), (3e5, 300_000)]
)
def test_amounts(text, amount):
    assert Budget(params=text).params == amount


@pytest.mark.parametrize("space", [DartsSpace(blocks=2), MobileSpace(channels=8, cells=9)])
@pytest.mark.parametrize("seed", range(3))
def test_thinning_saves_at_each_step_and_ends_at_the_least_cost(space, seed):
    prices, alpha = Prices(space, TASK, space.size), np.random.default_rng(seed).random(len(space.candidates.edges))
    steps = thinned(space, space.derive(alpha), alpha, prices.column(PARAMS))
    costs = [count(space.network(step, TASK, space.size), TASK).params for step in steps]
    assert costs == sorted(set(costs), reverse=True)
    assert costs[-1] == prices.of(prices.cheapest(np.eye(4)[PARAMS]))[PARAMS]
    for step in steps:
        space.check(step)


def test_only_a_binding_budget_trades_operations_for_width_and_the_least_worth_goes_first():
    space = DartsSpace(blocks=2)
    worth = {("normal", "sep_conv_3x3"): 1.0, ("reduce", "sep_conv_5x5"): 0.11, ("reduce", "max_pool_3x3"): 0.1}
    worth["normal", "skip_connect"] = 0.1
    alpha = [worth.get((edge.group, edge.operation), 0) for edge in space.candidates.edges]

    def chosen(limit):
        return Sizer(space, TASK, Size(36, 5), Budget(params=limit)).derive(alpha)

    assert chosen(10**7) == space.derive(alpha)
    edges = chosen(30_000).edges
    assert [edge[:2] for edge in edges if "conv" in edge.operation] == [("normal", 2), ("normal", 3)]
    free = [(edge.group, edge.source, edge.operation) for edge in edges if "conv" not in edge.operation]
    assert len(set(free)) == len(free)
    assert {("normal", "skip_connect"), ("reduce", "max_pool_3x3")} <= {(group, name) for group, _, name in free}
