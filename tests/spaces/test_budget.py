from itertools import product

import numpy as np
import pytest

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.nn.cost import count
from lnas.spaces.base import Size
from lnas.spaces.budget import Budget, Sizer
from lnas.spaces.darts import DartsSpace
from lnas.spaces.mobilenet import MobileSpace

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
