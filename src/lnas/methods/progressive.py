"""Divs-PNAS as a LightningModule. An epoch is a level: expand, predict, select, evaluate and refit."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch

from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity
from lnas.core.diversity import diverse_m_best
from lnas.core.statistics import rank_correlation
from lnas.methods.settings import Pnas
from lnas.nn.surrogate import Surrogate
from lnas.spaces.base import Block, Space
from lnas.training.classifier import seed_torch

log = logging.getLogger(__name__)

Path = list[int]
"""A cell, as the index of its block at each level."""
FIRST_RATE, LATER_RATE = 0.01, 0.002
_SELECTION, _SURROGATE = 41, 42


class Children(Sequence[Architecture]):
    """Every parent with every block of the next level. Only those that selection looks at are ever built."""

    def __init__(self, space: Space, levels: list[list[Block]], parents: list[Path]) -> None:
        self.space, self.levels, self.parents, self.width = space, levels, parents, len(levels[len(parents[0])])

    def __len__(self) -> int:
        return len(self.parents) * self.width

    def path(self, index: int) -> Path:
        return [*self.parents[index // self.width], index % self.width]

    def blocks(self, index: int) -> list[Block]:
        return [level[choice] for level, choice in zip(self.levels, self.path(index), strict=False)]

    def __getitem__(self, index: Any) -> Any:
        return self.space.assemble(self.blocks(index))


class DivsPnasModule(pl.LightningModule):
    """`evaluate` returns a dict with the `score` of each architecture, which is None for a failure.

    `admits` says whether a cell can still be completed within a budget, and `agree` gives all ranks one selection.
    """

    def __init__(
        self,
        space: Space,
        evaluate: Callable[[Sequence[Architecture]], list[dict[str, Any]]],
        pnas: Pnas | None = None,
        diversity: Diversity | None = None,
        seed: int = 0,
        queries: int | None = None,
        admits: Callable[[list[Block]], bool] = lambda blocks: True,
        agree: Callable[[list[int]], list[int]] = lambda indices: indices,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.space, self.evaluate, self.seed, self.queries = space, evaluate, seed, queries
        self.pnas, self.diversity, self.admits, self.agree = pnas or Pnas(), diversity or Diversity(), admits, agree
        self.levels = blocks_by_level(space, self.pnas.blocks)
        symbols = sorted({(kind, str(edge[kind])) for edge in space.candidates.edges for kind in (2, 3)})
        token = {symbol: number for number, symbol in enumerate(symbols)}
        self.tokens = [
            torch.tensor([[token[kind, str(edge[kind])] for edge in block for kind in (2, 3)] for block in level])
            for level in self.levels
        ]
        seed_torch(seed, _SURROGATE)
        self.surrogate = Surrogate(len(symbols))
        self.candidates: list[dict[str, Any]] = []
        self.history: list[dict[str, Any]] = []
        """One row for each level."""

    def quotas(self) -> list[int]:
        """The most candidates of each level: all of the first and then the beam, within an even share of `queries`."""
        quotas = [len(self.levels[0])] + [self.pnas.beam] * (len(self.levels) - 1)
        left = self.queries or sum(quotas)
        for done, level in enumerate(np.argsort(quotas, kind="stable")):
            quotas[level] = min(quotas[level], left // (len(quotas) - done))
            left -= quotas[level]
        return quotas

    def configure_optimizers(self) -> None:
        """Each refit of each member has an optimiser of its own."""

    def train_dataloader(self) -> list[int]:
        return [0]

    def training_step(self, *_: Any) -> None:
        level = self.current_epoch
        rows = [row for row in self.candidates if row["level"] == level]
        if level >= len(self.levels) or (level and not rows):
            self.trainer.should_stop = True
            return
        parents = [row["path"] for row in [row for row in rows if row["score"] is not None] or rows] or [[]]
        children, predicted, filled = self.select(parents)
        results = self.evaluate([children[index] for index in predicted])
        for (index, prediction), result in zip(predicted.items(), results, strict=True):
            extra = {"level": level + 1, "path": children.path(index), "predicted": prediction if level else None}
            self.candidates.append({"architecture": str(children[index]), **result, **extra})
        self._record(level, len(children), filled)
        if level + 1 < len(self.levels) and predicted:
            self.refit(level)

    def select(self, parents: list[Path]) -> tuple[Children, dict[int, float], int]:
        """The children, the selected ones' indices with their predictions, and how many of them δ had passed over."""
        level, children = len(parents[0]), Children(self.space, self.levels, parents)
        rng, seen = np.random.default_rng([_SELECTION, self.seed, level]), set()
        if level:
            sequences = torch.tensor([self._sequence(parent) for parent in parents])
            predicted = self.surrogate.extend(sequences, self.tokens[level]).flatten().numpy()
        else:
            predicted = rng.random(len(children))

        def accept(index: int) -> bool:
            cell = self.space.canonical(children[index])
            is_new = cell not in seen
            seen.add(cell)
            return is_new and self.admits(children.blocks(index))

        quota = self.quotas()[level]
        diversity = self.diversity if level or quota < len(children) else Diversity(delta=0)
        indices, filled = diverse_m_best(children, predicted, quota, diversity, rng, accept)
        return children, {index: float(predicted[index]) for index in self.agree(indices)}, filled

    def refit(self, level: int) -> None:
        """A failure counts as the worst score."""
        seed_torch(self.seed, _SURROGATE, level)
        sequences = [self._sequence(row["path"]) for row in self.candidates]
        scores = torch.tensor([-np.inf if row["score"] is None else row["score"] for row in self.candidates])
        self.surrogate.fit(sequences, scores, LATER_RATE if level else FIRST_RATE, self.pnas.surrogate_steps)

    def _sequence(self, path: Path) -> list[int]:
        return [token for tokens, choice in zip(self.tokens, path, strict=False) for token in tokens[choice].tolist()]

    def _record(self, level: int, expanded: int, filled: int) -> None:
        rows = [row for row in self.candidates if row["level"] == level + 1]
        scored = [row for row in rows if row["score"] is not None]
        scores = [row["score"] for row in scored]
        correlation = rank_correlation([row["predicted"] for row in scored], scores) if level else None
        summary = {"best": max(scores, default=None), "rank_correlation": correlation}
        counts = {"expanded": expanded, "evaluated": len(rows), "failed": len(rows) - len(scored), "filled": filled}
        self.history.append({"level": level + 1, **counts, **summary})
        self.log_dict(
            {name: value for name, value in summary.items() if value is not None},
            on_step=False,
            on_epoch=True,
            batch_size=1,
        )
        log.info(
            f"Level {level + 1}: evaluated {len(rows)} of {expanded:,} cells, best {max(scores, default=0):.4f}"
            + ("." if correlation is None else f", surrogate's rank correlation {correlation:.2f}.")
            + (f" δ left too few, so {filled} are the best of the rest." if filled else "")
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(candidates=self.candidates, history=self.history)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.candidates, self.history = checkpoint["candidates"], checkpoint["history"]


def blocks_by_level(space: Space, depth: int) -> list[list[Block]]:
    return [
        [block for block in node.blocks() if all(space.eligible(node, edge) for edge in block)]
        for node in space.levels()[:depth]
    ]
