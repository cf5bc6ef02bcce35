"""Fits and evaluates a module on a cluster, resuming from its checkpoint if there is one."""

import signal
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ProgressBar
from torch import nn

from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.data.base import Split
from lnas.data.batches import Batches
from lnas.spaces.base import Space
from lnas.tasks import objective_of
from lnas.training import checkpoints
from lnas.training.checkpoints import AtomicIO, EveryEpoch
from lnas.training.classifier import Classifier
from lnas.training.cluster import Cluster
from lnas.training.inheriting import inherit
from lnas.training.logs import without_notices
from lnas.training.tally import Tally
from lnas.training.watchers import Watchers

RESERVED = frozenset(["plugins", "strategy", "enable_checkpointing", "use_distributed_sampler", "barebones"])
"""The Trainer arguments that runs depend on, and that `trainer.*` therefore cannot set."""


class _OwnSignals(pl.Callback):
    """Lightning ends a training on SIGTERM whatever handler there was, but submitit ignores it in order to requeue."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        if self.handler not in (None, signal.SIG_DFL) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)


@dataclass(frozen=True)
class Fitter:
    cluster: Cluster
    batch_size: int
    """For recipes that name none."""
    folder: Path | None = None
    """Where checkpoints, metrics and logs go. None keeps nothing."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """For every Trainer."""
    watchers: Watchers = field(default_factory=Watchers)
    only_restores: bool = False
    """For a finished run, whose result a new training would contradict."""

    def fit(
        self,
        stage: str,
        module: Classifier,
        train: Split,
        valid: Split | None,
        callbacks: Sequence[pl.Callback] = (),
        space: Space | None = None,
        **arguments: Any,
    ) -> None:
        """`space` is the network's, and gives it its first weights if it has any."""
        recipe, checkpoint = module.recipe, self._checkpoint_of(stage, module)
        if space and not checkpoint:
            inherit(space, module, train, self.cluster.device)
        size = recipe.batch_size or self.batch_size
        if valid is None:
            arguments["limit_val_batches"] = 0
        if self.watchers.shared_loggers:
            module.log_prefix = f"{stage}/"
        loaders = (
            self.batches(train.augmented(recipe.cutout, recipe.jitter), size, train=True, seed=module.seed),
            None if valid is None else self.batches(valid, size, train=False),
        )
        trainer = self.trainer(stage, [*callbacks, *self.watchers.fresh_callbacks(stage)], **arguments)
        self.run(trainer, module, loaders, checkpoint)

    def trainer(self, stage: str, callbacks: Sequence[pl.Callback] = (), **arguments: Any) -> pl.Trainer:
        options = self.cluster.trainer_arguments()
        options["plugins"].append(AtomicIO())
        options |= {
            "logger": False,
            "enable_checkpointing": bool(self.folder),
            "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,  # It would fire validation callbacks again in a resumed run.
            "use_distributed_sampler": False,
            "inference_mode": False,
        }
        if self.folder:
            callbacks = [*callbacks, EveryEpoch(self._checkpoint(stage), self.folder / "metrics" / f"{stage}.csv")]
            options |= {"logger": self.watchers.loggers(self.folder, stage) or False, "default_root_dir": self.folder}
        with without_notices():
            return pl.Trainer(callbacks=[_OwnSignals(), *callbacks], **options | dict(self.arguments) | arguments)

    def run(
        self,
        trainer: pl.Trainer,
        module: pl.LightningModule,
        loaders: Any = (None, None),
        checkpoint: Path | None = None,
    ) -> None:
        if trainer.loggers and self.watchers.settings:
            module.save_hyperparameters({"settings": self.watchers.settings})
        on_interrupt = signal.getsignal(signal.SIGINT)
        try:
            with without_notices():
                trainer.fit(module, loaders[0], loaders[1], ckpt_path=checkpoint)
        except SystemExit as stop:
            if not isinstance(stop.__context__, KeyboardInterrupt):
                raise
            # Lightning turns Ctrl-C into an exit and ignores it from then on, which a notebook must outlive.
            signal.signal(signal.SIGINT, on_interrupt)
            raise stop.__context__ from None

    def resume_from(self, stage: str) -> Path | None:
        path = self._checkpoint(stage) if self.folder else None
        return path if path and self.cluster.broadcast(path.exists()) else None

    def batches(self, split: Split, size: int, train: bool, seed: int = 0) -> Batches:
        cluster = self.cluster
        if not train and min(len(split), size) < cluster.world_size:
            cluster = cluster.alone()  # Lightning refuses a rank without a batch, so each takes them all.
        return Batches(
            split, size, train=train, seed=seed, device=cluster.device, rank=cluster.rank, world=cluster.world_size
        )

    def evaluate(self, model: nn.Module, task: Task, split: Split, size: int | None = None) -> Tally:
        """By default in batches no larger than the model trained on, which are known to fit in memory.

        It needs no Trainer, whose precision would apply: a score is that of the 32-bit model that is exported.
        """
        trained = [part.recipe.batch_size for part in model.modules() if isinstance(part, Classifier)]
        size = size or min(filter(None, [self.batch_size, *trained]))
        batches, tally = self.batches(split, size, train=False), Tally(objective_of(task))
        model.to(self.cluster.device).eval()
        with torch.no_grad():
            for inputs, labels in batches:
                tally.add(model(inputs), labels)
        model.cpu()
        tally.gather(batches.world)
        return tally

    def _checkpoint_of(self, stage: str, module: Classifier) -> Path | None:
        """None also if it is another architecture's, as after a search that was repeated."""
        path = self.resume_from(stage)
        if path and checkpoints.load(path).get("edges", module.edges) == module.edges:
            return path
        if self.folder and self.only_restores:
            raise InputError(
                f"The run's weights are gone from {self._checkpoint(stage)}. Restore them, or delete result.json and "
                "resume, which trains again."
            )
        return None

    def _checkpoint(self, stage: str) -> Path:
        assert self.folder
        return self.folder / "checkpoints" / f"{stage}.ckpt"
