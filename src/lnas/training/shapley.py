"""The Shapley update of α (Algorithm 2 of Shapley-NAS), as a callback."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from lnas.core import shapley
from lnas.core.errors import InputError
from lnas.core.settings import Count, Fraction, Natural, NonNegative, Positive, Share, settings
from lnas.data.base import Batch, Split
from lnas.nn.supernet import Supernet
from lnas.training.coalitions import Scorer
from lnas.training.supernet import MASKING, SupernetModule

log = logging.getLogger(__name__)
_ORDERS, _IMAGES = 11, 12
_Estimate = tuple[shapley.ShapleyValues, dict[str, float]]
WIDE_PIXELS = 1024 * 32 * 32
"""What the paper scores in one pass on CIFAR-10."""


@settings
class Shapley:
    """The game, its estimator and the step of α."""

    warmup_epochs: Natural | None = None
    """T₁, the epochs before α moves. None takes half of `max_epochs`, or all but two automatic ones."""
    permutations: Count = 24
    """M, for each update of α."""
    batch_size: Count = 32
    """The images that score one permutation."""
    threshold: Fraction | None = 0.5
    """η: a permutation ends once this share of the worth is left. None turns truncation off."""
    reach: Share = 0.4
    """An order also ends once it has removed this share of the operations. The supernet never trained on thinner
    coalitions, and there the credit goes to whatever keeps it alive, which is a pool."""
    momentum: Fraction = 0.8
    """μ, of the Shapley values that α follows."""
    step_size: Positive = 0.1
    """ε, the length of each step of α."""
    sampling: Literal["latin", "independent", "exact"] = "latin"
    """`latin` removes every player early equally often. `exact` scores all coalitions, of at most 16 players."""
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

    def warmup(self, epochs: int) -> int:
        warmup = epochs // 2 if self.warmup_epochs is None else self.warmup_epochs
        if warmup >= epochs:
            raise InputError(f"shapley.warmup_epochs={warmup} leaves none of trainer.max_epochs={epochs} to search in.")
        return warmup


class ShapleyUpdate(pl.Callback):
    """After each epoch past the warm-up, estimates φ on validation batches and steps α along its momentum.

    A fit that a limit or a callback ends inside the warm-up is scored once where it ends. Loggers get α and φ.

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
        if trainer.current_epoch >= self.settings.warmup(module.epochs) or module.is_cut_short:
            self.update(module, trainer.current_epoch)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        """EarlyStopping decides only after the other callbacks have seen the epoch end."""
        if module.history and not self.history:
            self.update(module, len(module.history) - 1)

    def update(self, module: SupernetModule, epoch: int) -> None:
        supernet, executor = module.supernet, module.executor
        started = time.perf_counter() - executor.compile_seconds
        estimate, counts = self.estimate(module, epoch)
        seconds = time.perf_counter() - executor.compile_seconds - started
        values, stderr = np.zeros((2, len(supernet.alpha)))
        values[supernet.players], stderr[supernet.players] = estimate
        has_signal = self.step(supernet.alpha, torch.from_numpy(values))
        if not has_signal:
            log.warning(f"Epoch {epoch + 1}: no signal. Every Shapley value is zero, so α is unchanged.")
        self.history.append(
            {
                "epoch": epoch + 1,
                "alpha": supernet.alpha.tolist(),
                "values": values.tolist(),
                "stderr": stderr.tolist() if np.isfinite(stderr).all() else None,
                "signal": has_signal,
                "seconds": seconds,
                **counts,
            }
        )
        module.log_by_edge(alpha=supernet.alpha.tolist(), shapley_value=values.tolist())

    def step(self, alpha: Tensor, values: Tensor) -> bool:
        """One step of Algorithm 2, or none if the estimate has no direction."""
        if not values.norm() > 1e-12:
            return False
        mu = self.settings.momentum
        self.velocity = (1 - mu) * values / values.norm() + (0 if self.velocity is None else mu * self.velocity)
        with torch.no_grad():
            alpha += (self.settings.step_size * self.velocity / self.velocity.norm().clamp(min=1e-12)).to(alpha)
        return True

    def estimate(self, module: SupernetModule, epoch: int) -> _Estimate:
        """φ, with the images scored and the mean removals per permutation. No weight, buffer or mode changes."""
        settings, supernet = self.settings, module.supernet
        # Outside the Trainer's precision: a marginal contribution is smaller than what 16 bits round away.
        with module.executor.scoring(supernet.gates(), supernet.owners, settings.statistics == "batch") as coalitions:
            scorer = Scorer(module, coalitions, settings.smoothing, settings.renormalise and supernet.has_rivals)
            estimator = self._enumerate if settings.sampling == "exact" else self._sample
            values, counts = estimator(module, scorer, epoch)
        return values, counts | {"images": int(_add_ranks(module, np.array(scorer.images)))}

    def _enumerate(self, module: SupernetModule, scorer: Scorer, epoch: int) -> _Estimate:
        players, trainer = len(module.supernet.players), module.trainer
        own = range(trainer.global_rank, 2**players, trainer.world_size)
        worths = shapley.coalition_worths(scorer.game(self._batch(module, epoch, 0)), players, own)
        return shapley.exact_values(_add_ranks(module, worths)), {}

    def _sample(self, module: SupernetModule, scorer: Scorer, epoch: int) -> _Estimate:
        settings, supernet, trainer = self.settings, module.supernet, module.trainer
        assert settings.sampling != "exact"
        rng = np.random.default_rng([_ORDERS, module.seed, epoch])
        orders = shapley.removal_orders(len(supernet.players), settings.permutations, settings.sampling, rng)
        marginals, removals = np.zeros(orders.shape), np.zeros(len(orders), int)
        own, width = np.arange(trainer.global_rank, len(orders), trainer.world_size), self._width(module)
        for first in range(0, len(own), width):
            numbers = own[first : first + width]
            games = scorer.games([self._batch(module, epoch, number) for number in numbers])
            marginals[numbers], removals[numbers] = self._walk(games, orders[numbers], supernet)
            self.on_progress(int(numbers[-1]) + 1, len(orders))
        values = self._values(_add_ranks(module, marginals), supernet)
        return values, {"removals": float(_add_ranks(module, removals).mean())}

    def _walk(self, games: shapley.Games, orders: np.ndarray, supernet: Supernet) -> tuple[np.ndarray, np.ndarray]:
        threshold, reach = self.settings.threshold, self.settings.reach
        if not (self.settings.pooling and supernet.has_rivals):
            return shapley.walk(games, orders, threshold, reach)
        # A renormalised edge loses nothing until its last operation goes, so edges are removed whole as well.
        return shapley.walk_in_two_steps(games, orders, supernet.pairs(), threshold, reach)

    def _values(self, marginals: np.ndarray, supernet: Supernet) -> shapley.ShapleyValues:
        if not (self.settings.pooling and supernet.has_rivals):
            return shapley.ShapleyValues.of(marginals)
        marginals = shapley.pooled(marginals, supernet.factors())
        # Rivals share the error of their edge's value, so only the error of their leads can make them tie.
        leads = marginals - shapley.pooled(marginals, [supernet.pairs().tolist()])
        return shapley.ShapleyValues(marginals.mean(0), shapley.ShapleyValues.of(leads).stderr)

    def _width(self, module: SupernetModule) -> int:
        """Permutations in each pass. A CPU gains more from skipping and reuse, and a GPU from fewer launches."""
        if self.settings.statistics == "batch" or module.space.modality != "images":
            return 1
        fitting = WIDE_PIXELS // math.prod(module.task.shape[1:]) // self.settings.batch_size
        return self.side_by_side or (1 if module.device.type == "cpu" else max(1, fitting))

    def _batch(self, module: SupernetModule, epoch: int, permutation: int) -> Batch:
        loader: Any = module.trainer.val_dataloaders
        split = self.split or getattr(loader, "split", None)
        dataset: Any = split if isinstance(split, Split) else getattr(loader, "dataset", None)
        if dataset is None:
            raise InputError("ShapleyUpdate needs a `split`, or one validation DataLoader over a map-style dataset.")
        rng = np.random.default_rng([_IMAGES, module.seed, epoch, permutation])
        indices = rng.choice(len(dataset), min(self.settings.batch_size, len(dataset)), replace=False)
        if isinstance(dataset, Split):
            return dataset.batch(indices, module.device)
        batch = loader.collate_fn([dataset[index] for index in indices.tolist()])
        inputs, labels = module.trainer.strategy.batch_to_device(batch)
        return inputs, labels

    def state_dict(self) -> dict[str, Any]:
        return {"velocity": self.velocity, "history": self.history}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.velocity, self.history = state["velocity"], state["history"]


def _add_ranks(module: SupernetModule, array: np.ndarray) -> np.ndarray:
    """Ranks fill different rows, so their sum is exact."""
    return module.add_ranks(torch.from_numpy(array).to(module.device)).cpu().numpy()
