"""The supernet's weight step, and the α step of first-order DARTS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor

from lnas.core.architecture import Architecture
from lnas.core.settings import Fraction, NonNegative, Positive, settings
from lnas.core.targets import describe
from lnas.core.task import Task
from lnas.data.base import Batch
from lnas.data.batches import Batches
from lnas.engine.executor import Compile
from lnas.spaces.base import Space, described_space
from lnas.training.classifier import Classifier, as_task
from lnas.training.recipe import Recipe

MASKING = 0.2
"""A supernet that never trained without a player credits whichever shifts its norms' inputs most: the max pools."""


class SupernetModule(Classifier):
    """Trains the weights under the present α. A callback moves α.

    With `masking` above 0, each example sees a random coalition: it loses each player with a chance that is itself
    drawn from 0 to `masking`. None leaves it to the `ShapleyUpdate` callback, and is 0 without one. The other
    arguments are as for `Classifier`.
    """

    def __init__(
        self,
        space: Space | Mapping[str, Any],
        task: Task | Mapping[str, Any],
        recipe: Recipe | Mapping[str, Any] | None = None,
        seed: int = 0,
        compile: Compile = "auto",
        masking: Fraction | None = None,
    ) -> None:
        space = described_space(space) if isinstance(space, Mapping) else space
        supernet = space.supernet(as_task(task))
        super().__init__(supernet.network, task, recipe, seed, compile)
        self.space, self.supernet, self.masking = space, supernet, masking
        self.save_hyperparameters({"space": describe(space), "masking": masking})

    def gates(self, inputs: Any) -> Tensor:
        gates, paths = self.supernet.gates(), super().gates(inputs)
        if self.training and self.masking:
            examples = len(inputs if isinstance(inputs, Tensor) else inputs[0])
            draws = torch.rand(len(self.supernet.alpha) + 1, examples, device=gates.device)
            present = (draws[:-1] >= draws[-1] * self.masking)[self.supernet.slots]
            paths = present if paths is None else paths * present
        return gates if paths is None else gates[:, None] * paths

    def architecture(self) -> Architecture:
        return self.space.derive(self.supernet.preferences())

    def log_by_edge(self, **columns: Sequence[float]) -> None:
        """Under names such as `alpha/normal_0_2/sep_conv_3x3`. Callbacks have no use for so many, so only loggers
        get them."""
        row = {
            f"{self.log_prefix}{name}/{edge.group}_{edge.source}_{edge.target}/{edge.operation}": value
            for name, values in columns.items()
            for edge, value in zip(self.space.candidates.edges, values, strict=True)
        }
        for logger in self.loggers:
            logger.log_metrics(row | {"epoch": self.current_epoch}, self.global_step)


@settings
class Darts:
    """Adam on α."""

    learning_rate: Positive = 3e-4
    weight_decay: NonNegative = 1e-3


class GradientUpdate(pl.Callback):
    """First-order DARTS: before each weight step, one Adam step on α with a validation batch."""

    def __init__(self, batches: Batches, settings: Darts | None = None) -> None:
        self.batches, self.settings = batches, settings or Darts()
        self.history: list[dict[str, Any]] = []
        self._saved: dict[str, Any] | None = None

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        self.optimizer = torch.optim.Adam([module.supernet.alpha], rate, (0.5, 0.999), weight_decay=decay)
        if self._saved:
            self.optimizer.load_state_dict(self._saved)

    def on_train_epoch_start(self, trainer: pl.Trainer, module: Any) -> None:
        def endless() -> Iterator[Batch]:
            self.batches.set_epoch(trainer.current_epoch)
            while True:
                yield from self.batches

        self._stream = endless()

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Batch, index: int) -> None:
        inputs, labels = next(self._stream)
        alpha = module.supernet.alpha.requires_grad_()
        try:
            with trainer.precision_plugin.train_step_context():
                loss = module.objective.loss(module.executor(inputs, module.supernet.gates())[0], labels)
            # In float16 the gradients underflow unless the loss is scaled, as Lightning scales the weights' loss.
            scaler = getattr(trainer.precision_plugin, "scaler", None)
            scale = scaler.get_scale() if scaler else 1.0
            # DDP does not synchronise a gradient that is taken this way.
            alpha.grad = module.add_ranks(torch.autograd.grad(loss * scale, alpha)[0]) / (scale * trainer.world_size)
        finally:
            alpha.requires_grad_(False)
        if scaler is None or alpha.grad.isfinite().all():  # A scale that is still too high overflows.
            self.optimizer.step()

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.history.append({"epoch": trainer.current_epoch + 1, "alpha": module.supernet.alpha.tolist()})
        module.log_by_edge(alpha=self.history[-1]["alpha"])

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self._saved = state["history"], state["optimizer"]
