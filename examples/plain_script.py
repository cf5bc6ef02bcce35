"""Shapley-NAS, retraining and Divs-PNAS with Lightning alone: python plain_script.py"""

from collections.abc import Sequence

import pytorch_lightning as pl
from garden.data import Stripes

from lnas import Architecture
from lnas.core.task import Task
from lnas.methods.progressive import DivsPnasModule
from lnas.methods.settings import Pnas
from lnas.spaces.base import Space
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace
from lnas.training.classifier import Classifier
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import SupernetModule

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
data, task = Stripes(), Task(shape=(1, 12, 12), classes=("vertical", "horizontal"), mean=(0.5,), std=(0.25,))
pl.seed_everything(0)


def train(space: Space, architecture: Architecture) -> float:
    module = Classifier(space.network(architecture, task, space.size), task)
    pl.Trainer(max_epochs=3, devices=1, **QUIET).fit(module, data)
    return module.history[-1]["valid"]


space = NB201Space(channels=8, cells=3)
supernet = SupernetModule(space, task)
update = ShapleyUpdate(Shapley(warmup_epochs=3, permutations=12))
pl.Trainer(max_epochs=5, callbacks=[update], devices=1, **QUIET).fit(supernet, data)
print("Shapley-NAS:", supernet.architecture(), train(space, supernet.architecture()))

cells = PnasSpace(channels=4, cells=3, blocks=2)


def evaluate(architectures: Sequence[Architecture]) -> list[dict[str, float]]:
    return [{"score": train(cells, architecture)} for architecture in architectures]


search = DivsPnasModule(cells, evaluate, Pnas(blocks=2, beam=3, surrogate_steps=20), queries=6)
pl.Trainer(max_epochs=2, accelerator="cpu", **QUIET).fit(search)
print("Divs-PNAS:", max(search.candidates, key=lambda row: (row["level"], row["score"]))["architecture"])
