"""Ends a training at a given time, with its schedule of learning rates complete."""

import time
from typing import Any

import pytorch_lightning as pl

from lnas.training.classifier import Classifier
from lnas.training.cluster import Cluster


class Pace(pl.Callback):
    """The schedule follows the steps or the clock, whichever is further on. So no estimate of speed has to be right."""

    def __init__(self, end: float, cluster: Cluster) -> None:
        self.end, self.cluster = end, cluster
        self.used = 0.0
        """The share of the time. A resumed training spreads the rest of its schedule over its own time."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._started, self._before = time.time(), self.used
        module.time_used = self.used

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        assert isinstance(module, Classifier)
        share = (time.time() - self._started) / max(self.end - self._started, 1e-9)
        self.used = module.time_used = self.cluster.broadcast(min(1.0, self._before + (1 - self._before) * share))
        trainer.should_stop |= self.used >= 1

    def state_dict(self) -> dict[str, Any]:
        return {"used": self.used}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.used = state["used"]
