"""The Shapley update of α (Algorithm 2 of Shapley-NAS), as a callback."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lnas.core import shapley
from lnas.core.errors import InputError
from lnas.core.settings import Count, Fraction, Natural, NonNegative, Positive, Share, settings
from lnas.core.task import Task
from lnas.data.base import Batch, Split
from lnas.training import metrics
from lnas.training.supernet import MASKING, SupernetModule

log = logging.getLogger(__name__)
_ORDERS, _IMAGES = 11, 12
WIDE_PIXELS = 1024 * 32 * 32
"""What the paper scores in one pass on CIFAR-10."""


@settings
class Shapley:
    warmup_epochs: Natural | None = None
    """T₁. None takes half the epochs."""
    permutations: Count = 24
    """M."""
    batch_size: Count = 32
    """The images that score one permutation."""
    threshold: Fraction | None = 0.5
    """η. None turns truncation off."""
    reach: Share = 0.4
    """An order also ends once it has removed this share of the operations. The supernet never trained on thinner
    coalitions, and there the credit goes to whatever keeps it alive, which is a pool."""
    momentum: Fraction = 0.8
    """μ."""
    step_size: Positive = 0.1
    """ε."""
    sampling: Literal["latin", "independent", "exact"] = "latin"
    smoothing: NonNegative | None = None
    """A number makes V the accuracy, blurred this far to lower its variance. With None, V is the likelihood,
    exp(-loss). Every image adds to that, where accuracy hears only those near a boundary."""
    pooling: bool = True
    """Value a player as its share of its edge's Shapley value, plus its operation's lead on all edges of its kind."""
    statistics: Literal["running", "batch"] = "running"
    """Which statistics batch normalisation uses while a coalition is scored."""
    renormalise: bool = True
    """Hand a removed player's weight to its rivals. Otherwise a removal also shrinks its node, and that is credited
    most to the operations which all pass on the same signal: the pools and the skip."""
    masking: Fraction = MASKING
    """The supernet trains on coalitions that lack up to this share of the players."""

    def worth_of(self, logits: Tensor, labels: Tensor, task: Task) -> Tensor:
        if self.smoothing is None:
            return torch.exp(-metrics.loss(logits.float(), labels, task))
        return metrics.worth(logits, labels, task, self.smoothing)

    def warmup(self, epochs: int) -> int:
        warmup = epochs // 2 if self.warmup_epochs is None else self.warmup_epochs
        if warmup >= epochs:
            raise InputError(f"shapley.warmup_epochs={warmup} leaves none of trainer.max_epochs={epochs} to search in.")
        return warmup


class ShapleyUpdate(pl.Callback):
    """After each epoch past the warm-up, estimates φ on validation batches and steps α along its momentum.

    A fit that ends inside the warm-up, at a limit of time or steps, is scored once where it ends.

    The batches come from `split`, or else from the trainer's validation loader. Ranks divide the permutations.
    """

    def __init__(
        self, settings: Shapley | None = None, split: Split | None = None, side_by_side: int | None = None
    ) -> None:
        self.settings, self.split, self.side_by_side = settings or Shapley(), split, side_by_side
        self.velocity: Tensor | None = None
        """s, the accumulated Shapley value."""
        self.history: list[dict[str, Any]] = []
        self.on_progress: Callable[[int, int], None] = lambda done, total: None

    def on_fit_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.settings.warmup(module.epochs)
        if module.masking is None:
            module.masking = self.settings.masking
        elif self.settings.masking not in (module.masking, MASKING):
            raise InputError(
                f"SupernetModule has masking={module.masking} and Shapley has {self.settings.masking}. Give only one."
            )
        if self.settings.sampling == "exact":
            shapley.check_enumerable(len(module.supernet.players))

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        ends = trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step
        if trainer.current_epoch < self.settings.warmup(module.epochs) and not ends:
            return
        started = time.perf_counter() - module.executor.compile_seconds
        estimate, counts = self.estimate(module, trainer.current_epoch)
        seconds = time.perf_counter() - module.executor.compile_seconds - started
        values, stderr = np.zeros((2, len(module.supernet.alpha)))
        values[module.supernet.players], stderr[module.supernet.players] = estimate
        signal = self.step(module.supernet.alpha, torch.from_numpy(values))
        if not signal:
            log.warning(
                f"Epoch {trainer.current_epoch + 1}: no signal. Every Shapley value is zero, so α is unchanged."
            )
        self.history.append(
            {
                "epoch": trainer.current_epoch + 1,
                "alpha": module.supernet.alpha.tolist(),
                "values": values.tolist(),
                "stderr": stderr.tolist() if np.isfinite(stderr).all() else None,
                "signal": signal,
                "seconds": seconds,
                **counts,
            }
        )

    def step(self, alpha: Tensor, values: Tensor) -> bool:
        """One step of Algorithm 2, or none if the estimate has no direction."""
        if not values.norm() > 1e-12:
            return False
        mu = self.settings.momentum
        self.velocity = (1 - mu) * values / values.norm() + (0 if self.velocity is None else mu * self.velocity)
        with torch.no_grad():
            alpha += (self.settings.step_size * self.velocity / self.velocity.norm().clamp(min=1e-12)).to(alpha)
        return True

    def estimate(self, module: SupernetModule, epoch: int) -> tuple[shapley.ShapleyValues, dict[str, float]]:
        """φ, with the images scored and the mean removals per permutation. No weight, buffer or mode changes."""
        s, supernet, trainer = self.settings, module.supernet, module.trainer
        players, rank, world = len(supernet.players), trainer.global_rank, trainer.world_size
        draw, images = self._source(module), np.zeros(s.permutations, int)
        factors = supernet.renormaliser() if s.renormalise else np.asarray
        worth, gates = partial(s.worth_of, task=module.task), supernet.gates()

        def total(array: np.ndarray) -> np.ndarray:
            """Ranks fill different rows, so their sum is exact."""
            return module.add_ranks(torch.from_numpy(array).to(module.device)).cpu().numpy()

        def batch(number: int) -> Batch:
            return draw(np.random.default_rng([_IMAGES, module.seed, epoch, number]))

        def alone(number: int) -> shapley.Game:
            """One permutation's game, which skips absent players and reuses the last coalition's work."""
            inputs, labels = batch(number)
            logits = coalitions(inputs)

            def game(present: np.ndarray) -> Tensor:
                images[number] += len(labels)
                return worth(logits(factors(present)), labels)

            return game

        def together(numbers: np.ndarray) -> shapley.Games:
            """Several permutations' batches in one pass, with each image's gates set by its own coalition."""
            if len(numbers) == 1:
                game = alone(numbers[0])
                return lambda _, present: [game(present[0])]
            inputs, labels = map(torch.stack, zip(*map(batch, numbers), strict=True))

            def games(alive: np.ndarray, present: np.ndarray) -> list[float]:
                images[numbers[alive]] += labels.shape[1]
                masks = torch.from_numpy(np.array(list(map(factors, present)))[:, supernet.owners]).to(gates)
                each = (gates * masks).repeat_interleave(labels.shape[1], 0).T
                logits = module.executor(inputs[alive].flatten(0, 1), each)[0]
                return torch.vmap(worth)(logits.unflatten(0, (len(alive), -1)), labels[alive]).tolist()

            return games

        scoring = module.executor.scoring(gates, supernet.owners, s.statistics == "batch")
        with scoring as coalitions, trainer.precision_plugin.val_step_context():
            if s.sampling == "exact":
                worths = shapley.coalition_worths(alone(0), players, range(rank, 1 << players, world))
                return shapley.exact_values(total(worths)), {"images": int(total(images).sum())}
            rng = np.random.default_rng([_ORDERS, module.seed, epoch])
            orders = shapley.removal_orders(players, s.permutations, s.sampling, rng)
            marginals, removals = np.zeros(orders.shape), np.zeros(len(orders), int)
            # A renormalised edge loses nothing until its last operation goes, so edges are removed whole as well.
            walk = partial(shapley.walk_in_two_steps, unions=supernet.pairs()) if s.pooling else partial(shapley.walk)
            walk = partial(walk, threshold=s.threshold, reach=s.reach)
            own, width = np.arange(rank, s.permutations, world), self._width(module)
            for first in range(0, len(own), width):
                numbers = own[first : first + width]
                marginals[numbers], removals[numbers] = walk(together(numbers), orders[numbers])
                self.on_progress(int(numbers[-1]) + 1, s.permutations)
        counts = {"removals": float(total(removals).mean()), "images": int(total(images).sum())}
        marginals = total(marginals)
        if not s.pooling:
            return shapley.ShapleyValues.of(marginals), counts
        marginals = shapley.pooled(marginals, supernet.factors())
        # Rivals share the error of their edge's value, so only the error of their leads can make them tie.
        leads = marginals - shapley.pooled(marginals, [supernet.pairs().tolist()])
        return shapley.ShapleyValues.of(leads)._replace(values=marginals.mean(0)), counts

    def _width(self, module: SupernetModule) -> int:
        """Permutations in each pass. A CPU gains more from skipping and reuse, and a GPU from fewer launches."""
        if self.settings.statistics == "batch" or module.space.modality != "images":
            return 1
        fitting = WIDE_PIXELS // math.prod(module.task.shape[1:]) // self.settings.batch_size
        return self.side_by_side or (1 if module.device.type == "cpu" else max(1, fitting))

    def _source(self, module: SupernetModule) -> Callable[[np.random.Generator], Batch]:
        loader = module.trainer.val_dataloaders
        split = self.split or getattr(loader, "split", None)
        dataset: Any = split if isinstance(split, Split) else getattr(loader, "dataset", None)
        if dataset is None:
            raise InputError("ShapleyUpdate needs a `split`, or one validation DataLoader over a map-style dataset.")

        def draw(rng: np.random.Generator) -> Batch:
            indices = rng.choice(len(dataset), min(self.settings.batch_size, len(dataset)), replace=False)
            if isinstance(dataset, Split):
                return dataset.batch(indices, module.device)
            batch = loader.collate_fn([dataset[index] for index in indices.tolist()])  # type: ignore[union-attr]
            inputs, labels = module.trainer.strategy.batch_to_device(batch)
            return inputs, labels

        return draw

    def state_dict(self) -> dict[str, Any]:
        return {"velocity": self.velocity, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.velocity, self.history = state["velocity"], state["history"]
