"""Sizes counted on the authors' own models."""

import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.task import Task
from lnas.nn.cost import count
from lnas.spaces.base import Size
from lnas.spaces.cells import stem_halvings
from lnas.spaces.darts import DartsSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

CIFAR = Task((3, 32, 32), tuple("0123456789"))
IMAGENET = Task((3, 224, 224), tuple(map(str, range(1000))))


@pytest.mark.parametrize(
    ("name", "task", "size", "params", "with_auxiliary", "macs"),
    [
        ("darts_v2", CIFAR, Size(36, 20), 3_349_342, 3_825_768, 528_359_040),
        ("shapley_cifar10", CIFAR, Size(36, 20), 3_603_358, 4_079_784, 558_218_880),
        ("darts_v2", IMAGENET, Size(48, 14), 4_718_752, 5_979_528, 529_911_552),
        ("shapley_imagenet", IMAGENET, Size(48, 14), 5_423_872, 6_684_648, 598_034_880),
    ],
)
def test_published_darts_cells(name, task, size, params, with_auxiliary, macs):
    network = DartsSpace().network(Architecture.parse(name), task, size, auxiliary=True)
    assert count(network, task) == (params, macs)
    assert sum(p.numel() for p in network.parameters()) == with_auxiliary


@pytest.mark.parametrize(("parts", "cost"), [(4, (299_578, 56_596_992)), (1, (1_930_618, 300_255_744))])
def test_darts_supernet(parts, cost):
    supernet = DartsSpace(partial_channels=parts).supernet(CIFAR)
    assert count(supernet.network, CIFAR) == cost
    assert len(supernet.players) == 196


@pytest.mark.parametrize(("a", "b"), [(0, 0), (1, 2), (4, 1), (6, 0)])
def test_nb201(a, b):
    names = ["nor_conv_3x3"] * a + ["nor_conv_1x1"] * b + ["none", "avg_pool_3x3", "skip_connect"] * 2
    cell = Architecture.parse("|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|".format(*names))
    expected = (73_306 + 243_040 * a + 28_000 * b, 7_783_040 + 35_389_440 * a + 3_932_160 * b)
    assert count(NB201Space().network(cell, CIFAR, Size(16, 15)), CIFAR) == expected


@pytest.mark.parametrize(
    ("name", "cost"), [("mbconv3_3x3", (3_191_928, 257_422_208)), ("mbconv6_7x7", (5_103_336, 606_590_720))]
)
def test_mobile(name, cost):
    chain = Architecture("mobilenet", tuple(Edge("layers", i + 1, i, name) for i in range(21)))
    assert count(MobileSpace().network(chain, IMAGENET, Size(32, 21)), IMAGENET) == cost


def test_pnasnet5():
    network = PnasSpace().network(Architecture.parse("pnasnet5"), CIFAR, Size(48, 9))
    assert count(network, CIFAR).params == 3_176_602


def test_pnas_levels_offer_the_papers_numbers_of_blocks():
    assert [len(node.blocks()) for node in PnasSpace().levels()] == [136, 300, 528, 820, 1176]


@pytest.mark.parametrize("space", [DartsSpace(), PnasSpace()])
def test_no_image_costs_much_more_than_a_larger_one(space):
    cell, costs = Architecture.parse("darts_v2" if space.name == "darts" else "pnasnet5"), []
    for side in (32, 40, 41, 48, 49, 64, 95, 96, 97, 160, 224):
        task = Task((3, side, side), ("a", "b"))
        costs.append(count(space.network(cell, task, Size(16, 5)), task).macs)
    assert max(costs) < 2.5 * costs[-1]
    assert costs[6] == pytest.approx(costs[7], rel=0.05)


def test_the_stem_leaves_small_images_whole_and_brings_others_to_24_pixels():
    sides = (32, 40, 41, 48, 49, 96, 97, 512)
    assert [stem_halvings("auto", Task((3, side, side), ("a", "b"))) for side in sides] == [0, 0, 1, 1, 2, 2, 3, 3]


def test_the_stem_leaves_a_thin_image_its_height():
    assert [stem_halvings("auto", Task((1, height, 2000), ("a", "b"))) for height in (8, 16, 32, 64)] == [0, 1, 2, 3]
