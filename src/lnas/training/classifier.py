"""The one module that trains networks: retraining, proxy training and, through a subclass, supernets."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pydantic
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lnas.core.errors import DivergedError
from lnas.core.settings import field_names
from lnas.core.summary import oriented
from lnas.core.targets import fields_of
from lnas.core.task import Task
from lnas.data.base import Batch
from lnas.engine.executor import Compile, Executor
from lnas.nn.network import Network
from lnas.nn.pruning.networks import CutNetwork
from lnas.spaces.base import described_network
from lnas.tasks import objective_of
from lnas.training.recipe import Recipe, Schedule
from lnas.training.tally import Tally

CHECK_EVERY = 25
"""Steps between looks at the loss, each of which makes the host wait for the device."""


def seed_torch(*keys: int) -> None:
    """And the global generators of Python and NumPy, which a user's operation may draw from."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def as_task(task: Task | Mapping[str, Any]) -> Task:
    return task if isinstance(task, Task) else pydantic.TypeAdapter(Task).validate_python(task)


def final_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Those of the network that training ended with."""
    last = {name.removeprefix("network."): value for name, value in checkpoint["state_dict"].items()}
    return dict(checkpoint["best"].get("weights", last))


class Classifier(pl.LightningModule):
    """Trains one network for any kind of task, by a recipe.

    Each epoch's randomness comes from (seed, epoch, rank), so a resumed run repeats an uninterrupted one. It logs
    `step_loss` and `learning_rate` by step, and `train_loss`, `valid_loss` and `valid` (the task's metric) by epoch.

    Args:
        network: From `Space.network`. `load_from_checkpoint` passes it, the task and the recipe as plain data.
        task: The shape of the inputs, and the kind of the targets.
        recipe: The optimiser, schedule and regularisation.
        seed: Of dropout and of the other random parts of training.
        compile: Whether the network runs on lnas's engine.
        calibrate: Whether a model for balanced accuracy ends with its biases fitted to the validation data.
    """

    droppable: Tensor
    log_prefix = ""
    """Put before the names that loggers get, where several stages share one."""
    time_used = 0.0
    """The share of the training's time, under `budget.time`."""

    def __init__(
        self,
        network: Network | Mapping[str, Any],
        task: Task | Mapping[str, Any],
        recipe: Recipe | Mapping[str, Any] | None = None,
        seed: int = 0,
        compile: Compile = "auto",
        calibrate: bool = False,
    ) -> None:
        super().__init__()
        self.task, self.seed, self.calibrate = as_task(task), seed, calibrate
        self.recipe = recipe if isinstance(recipe, Recipe) else Recipe(**recipe or {})
        self.network = network = described_network(network, self.task) if isinstance(network, Mapping) else network
        self.objective = objective_of(self.task)
        # A run's recipes have more fields, which have done their work by now.
        training = {name: getattr(self.recipe, name) for name in field_names(Recipe)}
        blueprint = {"network": network.blueprint} if network.blueprint else {}
        self.save_hyperparameters(blueprint | {"task": fields_of(self.task), "recipe": training, "seed": seed})
        self.executor = Executor(network, compile)
        # As in DARTS, an identity is never dropped.
        kinds = [not isinstance(operation, nn.Identity) for operation in network.operations]
        self.register_buffer("droppable", torch.tensor(kinds, dtype=torch.float32)[:, None], persistent=False)
        self.history: list[dict[str, float]] = []
        """One row of metrics for each epoch."""
        self.best: dict[str, Any] = {}
        """The weights to end with and their score, if they are not simply the last."""
        self._progress = 0.0
        """In epochs, at the start of the next step."""

    def forward(self, inputs: Any) -> Tensor:
        return self.executor(inputs, self.gates(inputs))[0]

    def gates(self, inputs: Any) -> Tensor | None:
        if not (self.training and self.recipe.drop_path):
            return None
        reached = max(self.current_epoch, self.time_used * self.epochs)
        keep = 1 - self.droppable * self.recipe.drop_path * reached / self.epochs
        examples = len(inputs if isinstance(inputs, Tensor) else inputs[0])
        return (torch.rand(len(keep), examples, device=keep.device) < keep) / keep

    @property
    def epochs(self) -> int:
        return max(self.trainer.max_epochs or 1, self.current_epoch + 1)

    @property
    def is_cut_short(self) -> bool:
        """Whether `max_steps`, `max_time` or a callback ends the training here, perhaps inside an epoch."""
        return self.trainer.should_stop or 0 <= self.trainer.max_steps <= self.trainer.global_step

    def configure_optimizers(self) -> Any:
        optimizer = self.recipe.build_optimizer(self.network.parameters())
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": Schedule(optimizer, self._rate), "interval": "step"},
        }

    def _rate(self) -> float:
        progress = max(self._progress, self.time_used * self.epochs)
        return self.network.rate_factor * self.recipe.rate(progress, self.epochs)

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *given: Any, **named: Any) -> None:
        trainer = self.trainer
        if limit := self.recipe.clip if trainer.gradient_clip_val is None else trainer.gradient_clip_val:
            by_value = trainer.gradient_clip_algorithm == "value"
            clip = nn.utils.clip_grad_value_ if by_value else nn.utils.clip_grad_norm_
            clip(optimizer.param_groups[0]["params"], limit, foreach=True)

    def on_train_epoch_start(self) -> None:
        seed_torch(self.seed, self.current_epoch, self.global_rank)
        self._sums = torch.zeros(2, dtype=torch.float64, device=self.device)
        self._started = time.perf_counter() - self.executor.compile_seconds
        self.history.append({"epoch": self.current_epoch + 1})
        self._progress = self.current_epoch
        if not self.recipe.keep_best:
            self.best = {}  # The last epoch's calibrated weights are about to be outdated.
        if isinstance(schedule := self.lr_schedulers(), Schedule):
            schedule.step()  # A resumed optimiser may hold the rate of the step before.

    def training_step(self, batch: Batch, index: int) -> Tensor:
        inputs, labels = batch
        outputs, auxiliary = self.executor(inputs, self.gates(inputs))
        loss = self.objective.loss(outputs, labels, self.recipe.label_smoothing)
        self._sums[0] += loss.detach() * len(labels)
        self._sums[1] += len(labels)
        self._progress = self.current_epoch + (index + 1) / self.trainer.num_training_batches
        if self.trainer.loggers:
            self._log(step_loss=loss, learning_rate=self.trainer.optimizers[0].param_groups[0]["lr"])
        if auxiliary is None:
            return loss
        return loss + self.recipe.auxiliary_weight * self.objective.loss(auxiliary, labels, self.recipe.label_smoothing)

    def on_train_batch_end(self, outputs: Any, batch: Batch, index: int) -> None:
        if self.trainer.is_last_batch or index + 1 == self.trainer.num_training_batches or self.is_cut_short:
            self._close_epoch()
        elif index % CHECK_EVERY == 0:
            self._require_finite(self._sums)

    def _close_epoch(self) -> None:
        """Before validation, callbacks and the checkpoint: they all need finite weights and one set of statistics."""
        sums = self.add_ranks(self._sums)
        statistics = [buffer for buffer in self.network.buffers() if buffer.is_floating_point()]
        with torch.no_grad():
            flat = torch._utils._flatten_dense_tensors(statistics)
            if self.trainer.world_size > 1:
                torch.distributed.broadcast(flat, 0)
                torch._foreach_copy_(statistics, torch._utils._unflatten_dense_tensors(flat, statistics))
            self._require_finite(sums, flat, torch._utils._flatten_dense_tensors(list(self.network.parameters())))
        loss, examples = sums.tolist()
        seconds = time.perf_counter() - self.executor.compile_seconds - self._started
        self.record(train_loss=loss / examples, images=int(examples), seconds=seconds)

    def _require_finite(self, *tensors: Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise DivergedError(
                f"The loss or the weights stopped being finite in epoch {self.current_epoch + 1}. "
                f"Try a learning_rate below {self.recipe.learning_rate:g}."
            )

    def add_ranks(self, tensor: Tensor) -> Tensor:
        return torch.as_tensor(self.trainer.strategy.reduce(tensor.clone(), reduce_op="sum"))

    def record(self, **values: float) -> None:
        """Add to this epoch's row. The values are the same on all ranks."""
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            self.history[-1].update(values)

    def _log(self, **values: float | Tensor) -> None:
        """Callbacks monitor the plain names in every stage."""
        for name, value in values.items():
            self.log(name, value, logger=False if self.log_prefix else None, rank_zero_only=True)
            if self.log_prefix:
                self.log(self.log_prefix + name, value, rank_zero_only=True)

    def on_train_epoch_end(self) -> None:
        self._log(**{name: float(self.history[-1][name]) for name in ("train_loss", "images", "seconds")})

    def on_validation_epoch_start(self) -> None:
        self._tally = Tally(self.objective)

    def validation_step(self, batch: Batch, index: int) -> None:
        self._tally.add(self(batch[0]), batch[1])

    def on_validation_epoch_end(self) -> None:
        self._tally.gather(self.trainer.world_size)
        value = self._tally.metric()
        row = {"valid": math.nan if value is None else value, "valid_loss": self._tally.loss()}
        self._log(**row)
        self.record(**row)
        if not self.trainer.sanity_checking:
            self._keep_weights(oriented(self.objective.metric, row["valid"]))

    def _keep_weights(self, score: float) -> None:
        """Calibration changes a copy, so that training goes on as if there were none."""
        if self.recipe.keep_best and not score >= self.best.get("valid", -math.inf):
            return
        bias = self.network.output_bias
        offsets = self._tally.offsets() if self.calibrate and bias else None
        if self.recipe.keep_best or offsets is not None:
            weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
            if bias and offsets is not None:
                weights[bias] += offsets.to(weights[bias])
            self.best = {"valid": score, "weights": weights}

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def test_step(self, batch: Batch, index: int) -> None:
        self.validation_step(batch, index)

    def on_test_epoch_end(self) -> None:
        self._tally.gather(self.trainer.world_size)
        values = {f"test_{name}": score["value"] for name, score in self._tally.evaluation().metrics.items()}
        self._log(test=values.get(f"test_{self.objective.metric}", math.nan), **values)

    def predict_step(self, batch: Any, index: int = 0, dataloader_index: int = 0) -> Tensor:
        """The outputs for a batch of inputs, with or without its labels."""
        return torch.as_tensor(self(batch[0] if isinstance(batch, list | tuple) else batch))

    def on_fit_end(self) -> None:
        self.executor.release()  # The next stage needs their memory.
        if self.best:
            self.network.load_state_dict(self.best["weights"])

    def load_weights(self, checkpoint: dict[str, Any]) -> None:
        """The weights that training ended with."""
        weights = final_weights(checkpoint)
        self.network.load_state_dict({name: weights[name] for name in self.network.state_dict()})

    @property
    def edges(self) -> list[list[str]]:
        """In plain types. Two cells may have weights of the same shapes, so a checkpoint says whose it holds."""
        edges: Sequence[Sequence[Any]] = self.network.edges
        if isinstance(self.network, CutNetwork) and self.network.blueprint:
            edges = [[self.network.blueprint["architecture"]]]
        return [[str(part) for part in edge] for edge in edges]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(history=self.history, best=self.best, edges=self.edges)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best = checkpoint["history"], checkpoint["best"]
        if self.best and self._trainer is None:  # `load_from_checkpoint` gives the model that was tested.
            for key, last in checkpoint["state_dict"].items():
                checkpoint["state_dict"][key] = self.best["weights"].get(key.partition("network.")[2], last)
