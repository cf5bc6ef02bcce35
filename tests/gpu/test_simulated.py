"""What a GPU would refuse or wait for, on any machine."""

import numpy as np
import pytest
import pytorch_lightning as pl
import simulated
import torch
from samples import TINY
from simulated import DEVICE

from lnas import Architecture
from lnas.data.digits import Digits
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace
from lnas.training.classifier import Classifier
from lnas.training.cluster import Cluster
from lnas.training.coalitions import Scorer
from lnas.training.fitting import Fitter
from lnas.training.recipe import Recipe
from lnas.training.supernet import SupernetModule

SMALL = "space=nb201 space.channels=4 space.cells=3"
CANDIDATES = "evaluator.queries=3 method.batch=3"
PROGRESSIVE = "data=digits pnas.blocks=2 pnas.beam=2 pnas.surrogate_steps=2 space.operations=[max_pool_3x3]"
METHODS = {
    "shapley": f"{SMALL} retrain.drop_path=0.1 retrain.cutout=0.3 retrain.jitter=0.2",
    "darts": f"{SMALL} method=darts",
    "pnas": f"experiment=pnas {PROGRESSIVE}",
    "divs_pnas": f"experiment=divs_pnas {PROGRESSIVE}",
    **{name: f"{SMALL} method={name} {CANDIDATES}" for name in ("random", "regularised", "divs_evolution")},
    "naswot": f"{SMALL} method=naswot method.samples=3",
}
SPACE = DartsSpace(channels=4, cells=3, blocks=2)


@pytest.fixture
def counts(monkeypatch):
    with simulated.accelerator(monkeypatch) as counts:
        yield counts


def test_it_refuses_mixed_devices_and_counts_waits(counts):
    there = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="two devices"):
        there + torch.ones(3)
    with pytest.raises((RuntimeError, TypeError)):
        there.numpy()
    assert (2 * there).sum().item() == 6
    assert counts == {"operators": 4, "waits": 1}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_its_tensors_together(cli, counts, method):
    settings = {word.split("=")[0]: word for word in f"{TINY} data.batch_size=400 {METHODS[method]}".split()}
    assert cli(list(settings.values())).result["test"] > 0
    assert counts["operators"] > 1000


class Steps(pl.Callback):
    """What each step costs, from the end of the one before, and so with its loading."""

    def __init__(self, counts):
        self.counts, self.each = counts, []

    def on_train_batch_start(self, *_):
        self.each.append(self.counts.copy())
        self.counts.clear()


@pytest.mark.parametrize(("kind", "operators"), [("supernet", 1800), ("retraining", 1000)])
def test_a_step_never_waits_and_always_launches_the_same(counts, kind, operators):
    data, recipe = Digits(), Recipe(optimizer="adamw", drop_path=0.2, cutout=0.3, auxiliary_weight=0.4)
    if kind == "supernet":
        module = SupernetModule(SPACE, data.task, Recipe(), masking=0.2)
    else:
        network = DartsSpace().network(Architecture.parse("darts_v2"), data.task, Size(4, 3), auxiliary=True)
        module = Classifier(network, data.task, recipe)
    steps = Steps(counts)
    Fitter(Cluster((DEVICE,)), 8).fit("fit", module, data.holdout(0)[0], None, [steps], max_steps=5, max_epochs=1)
    first, *others = steps.each[2:]
    assert others == [first] * 2
    assert first["waits"] == 0
    assert 0.8 * operators < first["operators"] <= operators


def test_a_scoring_pass_costs_the_same_for_any_number_of_orders(counts):
    data = Digits()
    module = SupernetModule(SPACE, data.task).to(DEVICE)
    supernet, costs = module.supernet, []
    with module.executor.scoring(supernet.gates(), supernet.owners, False) as coalitions:
        for orders in (2, 6):
            batches = [data.holdout(0)[0].batch(np.arange(4), DEVICE)] * orders
            games = Scorer(module, coalitions, None, renormalise=True).games(batches)
            counts.clear()
            games(np.arange(orders), np.ones((orders, len(supernet.players)), bool))
            costs.append(counts.copy())
    assert costs[0] == costs[1]
    assert costs[0]["waits"] == 1  # Truncation reads the worths.
    assert costs[0]["operators"] <= 900
