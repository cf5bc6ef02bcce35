"""What every space in conf/space must do."""

from importlib.resources import files

import numpy as np
import pytest
import torch
from hydra import compose, initialize_config_module
from hydra.utils import instantiate

import lnas
from lnas.core.task import Task
from lnas.nn.cost import count
from lnas.spaces.base import Size
from lnas.spaces.sizer import Prices

NAMES = sorted(path.name.removesuffix(".yaml") for path in (files("lnas.conf") / "space").iterdir())
# Their architectures have one size each. tests/pretrained and test_device.py have what they must do.
NAMES = [name for name in NAMES if name not in ("pretrained", "device")]


@pytest.fixture(params=NAMES)
def space(request):
    with initialize_config_module("lnas.conf", version_base="1.3"):
        return instantiate(compose("config", [f"space={request.param}"]).space, _convert_="all")


def problem(space, shape=(3, 12, 12)):
    if space.modality == "images":
        return Task(shape, ("a", "b")), torch.rand(3, *shape)
    return Task((5,), ("a", "b")), (torch.rand(6, 5), torch.randint(6, (2, 12)), torch.arange(3))


def test_samples_and_mutants_are_valid_and_read_back(space):
    rng = np.random.default_rng(0)
    for _ in range(20):
        cell = space.sample(rng)
        mutant, derived = space.mutate(cell, rng), space.derive(rng.random(len(space.candidates.edges)))
        assert mutant != cell
        assert mutant in space.neighbours(cell)
        for each in (cell, mutant, derived, space.canonical(cell)):
            space.check(each)
            assert lnas.Architecture.parse(str(each)) == lnas.Architecture.parse(each.to_json()) == each
        assert space.canonical(space.canonical(cell)) == space.canonical(cell)
    assert lnas.distance(cell, cell) == 0 < lnas.distance(cell, derived) == lnas.distance(derived, cell)


@pytest.mark.parametrize("shape", [(1, 30, 30), (3, 33, 47), (3, 64, 64), (3, 8, 8), (3, 97, 97)])
def test_networks_train_on_any_image_shape(space, shape):
    task, inputs = problem(space, shape)
    network = space.network(space.sample(np.random.default_rng(1)), task, space.smallest, auxiliary=True)
    *tapped, last = network.features(network.start(inputs))
    outputs = [network.finish(last, inputs), *map(network.auxiliary, tapped)] if tapped else [network(inputs)]
    assert all(output.shape == (3, 2) and output.isfinite().all() for output in outputs)


def test_masking_a_player_equals_a_gate_of_zero(space):
    task, inputs = problem(space)
    supernet = space.supernet(task).eval()
    present = np.random.default_rng(0).random(len(supernet.players)) < 0.6
    gates = supernet.gates() * torch.from_numpy(present[supernet.owners])
    skipped = [gate if gate else None for gate in gates.tolist()]
    with torch.no_grad():
        assert torch.allclose(supernet.network(inputs, skipped), supernet.network(inputs, gates.unbind()), atol=1e-5)


def test_a_progressive_search_can_build_each_level(space):
    task, inputs = problem(space)
    blocks = [node.blocks()[-1] for node in space.levels()[:2]]
    for depth in (1, 2):
        space.check(cell := space.assemble(blocks[:depth]))
        assert space.network(cell, task, space.smallest)(inputs).shape == (3, 2)


def test_prices_add_up_to_the_counted_cost(space):
    task, size = problem(space)[0], Size(6, space.smallest.cells + 1)
    prices, rng = Prices(space, task, size), np.random.default_rng(2)
    for _ in range(3):
        cell = space.sample(rng)
        assert tuple(prices.of(cell)[:2]) == count(space.network(cell, task, size), task)
