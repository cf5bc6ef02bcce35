import numpy as np
import pytorch_lightning as pl
import torch

from lnas.core.task import Task
from lnas.spaces.base import Size
from lnas.spaces.nb201 import NB201Space
from lnas.training.classifier import Classifier
from lnas.training.recipe import Recipe

TASK, SPACE = Task((1, 6, 6), ("a", "b")), NB201Space()
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


def classifier(auxiliary=False, **recipe):
    torch.manual_seed(0)
    network = SPACE.network(SPACE.sample(np.random.default_rng(0)), TASK, Size(4, 3), auxiliary)
    return Classifier(network, TASK, Recipe(learning_rate=1, weight_decay=0, **recipe))


def fit(module, checkpoint=None, **arguments):
    trainer = pl.Trainer(accelerator="cpu", limit_val_batches=0, **QUIET, **{"max_epochs": 1} | arguments)
    batch = 5 * torch.rand(8, *TASK.shape, generator=torch.Generator().manual_seed(0)), torch.arange(8) % 2
    trainer.fit(module, torch.utils.data.DataLoader([batch], batch_size=None), ckpt_path=checkpoint)
    return trainer


def change(module, **arguments):
    before = torch.nn.utils.parameters_to_vector(module.parameters()).detach()
    fit(module, **arguments)
    return before - torch.nn.utils.parameters_to_vector(module.parameters()).detach()


def test_the_trainers_clipping_is_obeyed():
    gradient = change(classifier(clip=0.001), gradient_clip_val=0)
    by_value = change(classifier(), gradient_clip_val=0.01, gradient_clip_algorithm="value")
    assert gradient.abs().max() > 0.02
    torch.testing.assert_close(by_value, gradient.clamp(-0.01, 0.01))
    torch.testing.assert_close(change(classifier(), gradient_clip_val=0.01), 0.01 * gradient / gradient.norm())


def test_adam_obeys_the_momentum():
    assert Recipe(optimizer="adam", momentum=0.5).build_optimizer(classifier().parameters()).defaults["betas"][0] == 0.5


def test_a_space_without_an_auxiliary_head_gets_one_unless_its_checkpoint_has_none(tmp_path):
    plain = change(classifier(clip=0))
    assert not torch.allclose(change(classifier(True, clip=0, auxiliary_weight=0.4))[: len(plain)], plain, atol=1e-3)
    fit(classifier(auxiliary_weight=0.4)).save_checkpoint(tmp_path / "headless.ckpt")
    fit(resumed := classifier(True, auxiliary_weight=0.4), tmp_path / "headless.ckpt", max_epochs=2)
    assert (resumed.network.auxiliary, len(resumed.history)) == (None, 2)
