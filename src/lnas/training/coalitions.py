"""The games that a frozen supernet plays: a coalition's worth is its performance with only those players."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lnas.core.shapley import Game, Games
from lnas.data.base import Batch, send
from lnas.engine.executor import Coalition
from lnas.training.supernet import SupernetModule


class Scorer:
    """`coalitions` comes from `Executor.scoring`. `images` counts the work that its games have done.

    A pretrained network is held to its own outputs in place of the labels, so that no removal can help by luck.
    """

    def __init__(
        self,
        module: SupernetModule,
        coalitions: Callable[[Any], Coalition],
        smoothing: float | None,
        renormalise: bool,
    ) -> None:
        self.module, self.coalitions, self.gates = module, coalitions, module.supernet.gates()
        self.worth: Callable[[Tensor, Tensor], Tensor] = partial(module.objective.worth, smoothing=smoothing)
        if module.space.inherits:
            self.worth = module.objective.agreement
        self.factors = module.supernet.renormaliser() if renormalise else np.asarray
        self.images = 0

    def game(self, batch: Batch) -> Game:
        """On one batch. It skips absent players and reuses the last coalition's work."""
        inputs, labels = batch
        outputs_of = self.coalitions(inputs)
        if self.module.space.inherits:
            labels = outputs_of(np.ones(len(self.module.supernet.players)))

        def worth(present: np.ndarray) -> Tensor:
            self.images += len(labels)
            return self.worth(outputs_of(self.factors(present)), labels)

        return worth

    def games(self, batches: Sequence[Batch]) -> Games:
        """One for each batch, all in one pass, in which each image's gates are set by its own game's coalition."""
        if len(batches) == 1:
            game = self.game(batches[0])
            return lambda _, present: [game(present[0])]
        inputs, labels = map(torch.stack, zip(*batches, strict=True))
        if self.module.space.inherits:
            labels = torch.stack([self.module.executor(images, self.gates)[0] for images in inputs])
        return partial(self._side_by_side, inputs, labels)

    def _side_by_side(self, inputs: Tensor, labels: Tensor, playing: np.ndarray, present: np.ndarray) -> list[float]:
        size = labels.shape[1]
        self.images += len(playing) * size
        factors = np.array([self.factors(coalition) for coalition in present])[:, self.module.supernet.owners]
        gates = (self.gates * send(factors, inputs.device).to(self.gates.dtype)).repeat_interleave(size, 0).T
        rows = send(playing, inputs.device)
        outputs = self.module.executor(inputs[rows].flatten(0, 1), gates)[0]
        return list(torch.vmap(self.worth)(outputs.unflatten(0, (len(playing), -1)), labels[rows]).tolist())
