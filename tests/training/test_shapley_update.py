import copy

import numpy as np
import pytest
import torch

from lnas import InputError, exact_shapley_values
from lnas.data.digits import Digits
from lnas.data.views import Sample
from lnas.spaces.nb201 import NB201Space
from lnas.tasks.single_label import SingleLabel
from lnas.training.cluster import Cluster
from lnas.training.fitting import Fitter
from lnas.training.recipe import Recipe
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import GradientUpdate, SupernetModule


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    data = Digits()
    train, valid = data.holdout(0.2)
    module = SupernetModule(NB201Space(channels=4, cells=3, operations=("none", "nor_conv_3x3")), data.task)
    Fitter(Cluster(), 32).fit("search", module, train, None, max_epochs=2)
    return module, Sample(valid, 40)


def test_exact_values_are_those_of_the_plain_masked_supernet(trained):
    module, valid = trained
    plain, (images, labels) = copy.deepcopy(module.network).eval(), valid.batch(np.arange(40), "cpu")

    @torch.no_grad()
    def accuracy(present):
        gates = module.supernet.gates() * torch.from_numpy(present[module.supernet.owners])
        return (plain(images, gates.unbind()).argmax(1) == labels).float().mean()

    settings = Shapley(sampling="exact", smoothing=0, renormalise=False, batch_size=40)
    found, counts = ShapleyUpdate(settings, valid).estimate(module, 0)
    assert found.values == pytest.approx(exact_shapley_values(accuracy, 6).values, abs=1e-6)
    assert found.values.any()
    assert counts["images"] == 2**6 * 40


@pytest.mark.parametrize("statistics", ["running", "batch"])
def test_scoring_changes_no_weight_buffer_mode_or_random_state(trained, statistics):
    module, valid = trained
    before, random = copy.deepcopy(module.train().state_dict()), torch.get_rng_state()
    ShapleyUpdate(Shapley(permutations=3, statistics=statistics), valid).estimate(module, 0)
    assert all(torch.equal(before[name], value) for name, value in module.state_dict().items())
    assert all(part.training for part in module.modules())
    assert torch.equal(random, torch.get_rng_state())


def test_the_step_follows_algorithm_2():
    update, alpha = ShapleyUpdate(Shapley(momentum=0.8, step_size=0.1)), torch.zeros(2, dtype=torch.float64)
    update.step(alpha, torch.tensor([3.0, 4.0]))
    assert alpha.tolist() == pytest.approx([0.06, 0.08])
    update.step(alpha, torch.tensor([-7.0, 0.0]))
    velocity = 0.8 * 0.2 * np.array([0.6, 0.8]) + 0.2 * np.array([-1, 0])
    assert alpha.tolist() == pytest.approx([0.06, 0.08] + 0.1 * velocity / np.linalg.norm(velocity), abs=1e-6)


def test_no_signal_leaves_alpha_alone():
    alpha = torch.ones(3)
    assert not ShapleyUpdate().step(alpha, torch.zeros(3))
    assert alpha.tolist() == [1, 1, 1]


def test_the_schedule():
    recipe = Recipe(learning_rate=0.5, final_learning_rate=0.1)
    assert [recipe.rate(epoch, 10) for epoch in (0, 5, 10)] == pytest.approx([0.5, 0.3, 0.1])
    assert Recipe(learning_rate=0.5, schedule="constant", ramp_epochs=5).rate(1.5, 10) == pytest.approx(0.2)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("renormalise", [False, True])
def test_permutations_side_by_side_give_the_same_values(trained, monkeypatch, compile, renormalise):
    module, valid = trained
    monkeypatch.setattr(module.executor, "compile", compile)
    settings = Shapley(permutations=7, batch_size=10, renormalise=renormalise)
    (one, counts), (wide, wide_counts) = (ShapleyUpdate(settings, valid, n).estimate(module, 0) for n in (1, 3))
    assert wide.values == pytest.approx(one.values, abs=1e-4)
    assert wide_counts == counts


def test_renormalised_gates_are_the_softmax_over_those_that_remain(trained):
    supernet = NB201Space(channels=4, cells=3).supernet(trained[0].task)
    supernet.alpha.normal_()
    present = np.random.default_rng(0).random(24) < 0.5
    gates = supernet.gates().numpy() * supernet.renormaliser()(present)[supernet.owners]
    supernet.alpha[supernet.players[~present]] = -torch.inf
    assert gates == pytest.approx(supernet.gates().numpy(), abs=1e-6)


def test_the_default_worth_is_the_geometric_mean_of_the_right_classes_chances(trained):
    chances, labels = torch.tensor([[0.5, 0.5], [0.875, 0.125]]), torch.tensor([0, 1])
    assert trained[0].objective.worth(chances.log(), labels) == pytest.approx(0.25)


def fit(update, masking=None, **arguments):
    torch.manual_seed(0)
    data, space = Digits(), NB201Space(channels=4, cells=3, operations=("none", "nor_conv_3x3"))
    train, valid = data.holdout(0.2)
    module = SupernetModule(space, data.task, compile=False, masking=masking)
    Fitter(Cluster(), 32).fit("search", module, train, Sample(valid, 32), [update], limit_train_batches=2, **arguments)
    return module


def test_the_callbacks_masking_is_obeyed_or_refused():
    def weights(own, callbacks):
        module = fit(ShapleyUpdate(Shapley(permutations=1, masking=callbacks)), own, max_epochs=1)
        return torch.cat([weight.flatten() for weight in module.parameters()])

    assert torch.equal(weights(None, 0.9), weights(0.9, 0.9))
    assert not torch.equal(weights(None, 0.9), weights(None, 0.0))
    with pytest.raises(InputError, match="masking"):
        weights(0.5, 0.9)


class OutOfTime(ShapleyUpdate):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop = trainer.global_step == 3  # As Lightning's timer does.


@pytest.mark.parametrize(("kind", "limit"), [(ShapleyUpdate, {"max_steps": 3}), (OutOfTime, {})])
def test_a_search_that_a_limit_ends_inside_its_warm_up_is_scored_where_it_ends(kind, limit):
    update = kind(Shapley(permutations=2))
    assert fit(update, max_epochs=10, **limit).supernet.alpha.any()
    assert len(update.history) == 1


def test_the_gradient_of_alpha_is_taken_at_the_loss_scale_and_then_unscaled(trained, monkeypatch):
    class Scaled(GradientUpdate):
        def on_train_batch_start(self, trainer, module, *arguments):
            with monkeypatch.context() as patch:
                patch.setattr(trainer.precision_plugin, "scaler", self.scaler, raising=False)
                super().on_train_batch_start(trainer, module, *arguments)

    def gradient(scaler):
        """Logits that pass through float16 with a tiny factor lose their gradient unless it is scaled."""
        update = Scaled(Fitter(Cluster(), 32).batches(trained[1], 32, train=True))
        update.scaler = scaler
        return fit(update, max_epochs=1, max_steps=1).supernet.alpha.grad

    loss, scaler = SingleLabel.loss, torch.amp.GradScaler("cpu")
    exact = gradient(None)
    monkeypatch.setattr(
        SingleLabel, "loss", lambda self, logits, *rest: 1e-7 * loss(self, logits.half().float(), *rest)
    )
    assert not gradient(None).any()
    assert (1e7 * gradient(scaler)).tolist() == pytest.approx(exact.tolist(), abs=0.1 * exact.abs().max().item())
