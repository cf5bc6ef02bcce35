"""One mechanism cuts every family of model. timm's own forward pass and PyTorch's counter are the references."""

import numpy as np
import pytest
import samples
import torch
from torch import nn

import lnas
from lnas.core.task import Task
from lnas.nn.cost import count
from lnas.nn.pruning.ranking import greedy_order
from lnas.spaces.budget import Budget
from lnas.spaces.cut_sizer import CutSizer

TASK = Task((3, 32, 32), ("a", "b", "c"), (0.45,) * 3, (0.226,) * 3)
FAMILIES = {
    "mobilenetv2_035": {},
    "mobilenetv3_small_050": {},
    "test_efficientnet": {},
    "resnet18": {"channels": [8, 16, 24, 32]},
    "vit_tiny_patch16_224": {"depth": 2, "embed_dim": 24, "img_size": 32},
}
IMAGES = torch.rand(16, *TASK.shape, generator=torch.Generator().manual_seed(0))


def inherited(space, network):
    space.inherit(network, TASK, [IMAGES])
    return network.eval()


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_a_family_is_cut_as_its_supernet_masks_it_and_costs_what_was_foreseen(tmp_path, name):
    model = samples.write_timm(tmp_path / "model", name, **FAMILIES[name])
    space, rng = (
        lnas.PretrainedSpace(model=str(tmp_path / "model"), sides=(32,), search_side=32),
        np.random.default_rng(0),
    )
    last = len(space.stops) - 1

    def features(network, gates=None):
        return network.features(network.start(IMAGES), gates)[-1]

    # Uncut, it is timm's network, whose norms have seen the same images.
    supernet = space.supernet(TASK)
    masked = inherited(space, supernet.network)
    config = model.pretrained_cfg
    normalised = (IMAGES - torch.tensor(config["mean"]).view(3, 1, 1)) / torch.tensor(config["std"]).view(3, 1, 1)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1.0
    model.forward_features(normalised)
    expected = model.eval().forward_features(normalised)
    assert (features(masked) - expected).norm() < 1e-2 * expected.norm()

    # A coalition without some weaker halves is the dense network without those units.
    anatomy = space.anatomy(None, 32)
    players = space.players(anatomy)
    halved = [each for each in players if rng.random() < 0.4 and each is not anatomy.carried.get(anatomy.output)]
    gone = {players[bundle].whole for bundle in halved}
    widths = [bundle.half if bundle in halved else bundle.units for bundle in space.bundles]
    dense = inherited(space, space.network(space.encode(32, last, widths), TASK, space.size))
    assert dense.rate_factor == (0.1 if "vit" in name else 1)
    gates = [None if edge in gone else 1.0 for edge in masked.edges]
    assert (
        (features(dense) - features(masked, gates)).norm()
        < 1e-3 * expected.norm()
        < (features(dense) - expected).norm()
    )
    as_tensors = [torch.tensor(gate or 0.0) for gate in gates]
    assert (features(masked, as_tensors) - features(masked, gates)).norm() < 1e-3 * expected.norm()

    sizer = CutSizer(space, TASK, space.size, Budget())
    for cut in (space.sample(rng) for _ in range(3)):
        space.check(cut)
        assert lnas.Architecture.parse(str(cut)) == cut
        assert space.canonical(space.canonical(cut)) == space.canonical(cut)
        assert sizer.cost(cut, space.size) == sizer.cost(space.canonical(cut), space.size)
        assert sizer.cost(cut, space.size) == count(space.network(cut, TASK, space.size), TASK)


def test_units_are_ordered_as_forward_selection_orders_them():
    torch.manual_seed(0)
    x, weight = (torch.randn(200, 9) @ torch.randn(9, 9)).double(), torch.randn(4, 9).double()

    def unexplained(units):
        return (x[:, units] @ torch.linalg.lstsq(x[:, units], x @ weight.T).solution - x @ weight.T).square().sum()

    chosen = []
    while len(chosen) < 9:
        chosen.append(min(set(range(9)) - set(chosen), key=lambda unit: unexplained([*chosen, unit])))
    order, gains = greedy_order([weight], [x.T @ x])
    assert order.tolist() == chosen
    assert abs(1 - gains[:4].sum() - unexplained(chosen[:4]) / (x @ weight.T).square().sum()) < 1e-5


@pytest.fixture(scope="module")
def mobilenet():
    return lnas.PretrainedSpace(sides=(32, 64))  # Shapes need no weights.


@pytest.mark.parametrize("limits", [{"params": "100k"}, {"params": "1M"}, {"params": "200k", "macs": "4M"}], ids=str)
def test_every_rival_keeps_the_budget_and_the_first_fills_it(mobilenet, limits):
    sizer = CutSizer(mobilenet, TASK, mobilenet.size, Budget(**limits))
    rivals = sizer.rivals(np.zeros(len(mobilenet.candidates.edges)))
    shares = np.array([count(mobilenet.network(cut, TASK, mobilenet.size), TASK) / sizer.limits[:2] for cut in rivals])
    assert (shares <= 1).all()
    assert shares[0].max() > 0.97
    assert sizer.baselines()[0] in rivals[:2]
    assert "macs" in limits or all(mobilenet.network(cut, TASK, mobilenet.size).has_frozen_stem for cut in rivals)
    assert len({mobilenet.decode(cut)[0] for cut in rivals}) == 1 + ("macs" in limits)


def test_the_plain_cut_is_the_first_blocks_that_fit(mobilenet):
    import timm

    model, sizer = (
        timm.create_model("mobilenetv2_100"),
        CutSizer(mobilenet, TASK, mobilenet.size, Budget(params="300k")),
    )
    kept = nn.Sequential(model.conv_stem, model.bn1, model.blocks[:4], nn.Linear(64, 3))
    assert sizer.cost(*sizer.baselines(), mobilenet.size).params == sum(weight.numel() for weight in kept.parameters())
