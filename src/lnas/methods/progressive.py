"""Divs-PNAS as a LightningModule. An epoch is a level: expand, predict, select, evaluate and refit."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import move_data_to_device
from torch import Tensor

from lnas.core.architecture import Architecture
from lnas.core.distance import Diversity, Floats
from lnas.core.diversity import AutomaticDelta, diverse_m_best
from lnas.core.statistics import rank_correlation
from lnas.methods.partial_table import eligible_blocks
from lnas.methods.settings import Pnas
from lnas.nn.surrogate import Examples, Surrogate
from lnas.spaces.base import Block, Space
from lnas.training.classifier import seed_torch

log = logging.getLogger(__name__)

Path = list[int]
"""A cell, as the index of its block at each level."""
Prefixes = Mapping[tuple[int, ...], Architecture]
"""The paths that a partial table can score, each with the cell to look up."""
FIRST_RATE, LATER_RATE = 0.01, 0.002
_SELECTION, _SURROGATE = 41, 42


class Children(Sequence[Architecture]):
    """Every parent with every block of the next level. Only those that selection looks at are ever built."""

    def __init__(self, space: Space, levels: list[list[Block]], parents: list[Path], prefixes: Prefixes | None) -> None:
        self.space, self.levels, self.parents, self.width = space, levels, parents, len(levels[len(parents[0])])
        self.prefixes = prefixes

    def __len__(self) -> int:
        return len(self.parents) * self.width

    def path(self, index: int) -> Path:
        return [*self.parents[index // self.width], index % self.width]

    def blocks(self, index: int) -> list[Block]:
        return [level[choice] for level, choice in zip(self.levels, self.path(index), strict=False)]

    def exists(self, index: int) -> bool:
        return self.prefixes is None or tuple(self.path(index)) in self.prefixes

    def __getitem__(self, index: Any) -> Any:
        listed = self.prefixes.get(tuple(self.path(index))) if self.prefixes else None
        return listed or self.space.assemble(self.blocks(index))


class DivsPnasModule(pl.LightningModule):
    """Each epoch evaluates one level's cells, and then trains the LSTM surrogate on all cells so far.

    `evaluate` returns a dict with the `score` of each architecture, which is None for a failure.

    `admits` says whether a cell can still be completed within a budget, and `agree` gives all ranks one selection.
    `prefixes` keeps the search inside a partial table, and takes the place of `admits`.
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
        prefixes: Prefixes | None = None,
    ) -> None:
        super().__init__()
        self.space, self.evaluate, self.seed, self.queries = space, evaluate, seed, queries
        self.pnas, self.diversity, self.admits, self.agree = pnas or Pnas(), diversity or Diversity(), admits, agree
        self.levels, self.prefixes = blocks_by_level(space, self.pnas.blocks), prefixes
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
        self._batches: list[list[Examples]] = []

    def quotas(self) -> list[int]:
        """The most candidates of each level: all of the first and then the beam, within an even share of `queries`."""
        quotas = [len(self.levels[0])] + [self.pnas.beam] * (len(self.levels) - 1)
        left = self.queries or sum(quotas)
        for done, level in enumerate(np.argsort(quotas, kind="stable")):
            quotas[level] = min(quotas[level], left // (len(quotas) - done))
            left -= quotas[level]
        return quotas

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.surrogate.parameters(), FIRST_RATE, fused=self.device.type == "cpu" or None)

    def train_dataloader(self) -> range:
        """The numbers of the steps. Their examples exist only once the level has been evaluated."""
        return range(self.pnas.surrogate_steps)

    def on_train_epoch_start(self) -> None:
        level, self._batches = self.current_epoch, []
        if level >= len(self.levels) or (level and not self._rows(level)):
            self.trainer.should_stop = True
            return
        self._grow(level)
        self._report(self.history[-1])
        if level + 1 < len(self.levels) and self._rows(level + 1):
            self._prepare_refit(level)

    def on_train_batch_start(self, step: Any, index: int) -> int | None:
        """-1 ends the epoch: after the last level there is nothing left to predict."""
        return None if self._batches else -1

    def training_step(self, step: int) -> Tensor:
        loss = self.surrogate.loss(move_data_to_device(self._batches[step], self.device))
        if self.trainer.loggers:
            self.log("surrogate_loss", loss / len(self.surrogate.members), batch_size=1)
        return loss

    def _grow(self, level: int) -> None:
        """Add a block to the cells of `level` blocks."""
        rows = self._rows(level)
        parents = [row["path"] for row in [row for row in rows if row["score"] is not None] or rows] or [[]]
        rows, selection = self.select_and_evaluate(parents)
        self.candidates += rows
        scored = [row for row in rows if row["score"] is not None]
        scores = [row["score"] for row in scored]
        correlation = rank_correlation([row["predicted"] for row in scored], scores) if level else None
        self.history.append(
            {"level": level + 1, "expanded": len(parents) * len(self.levels[level]), "evaluated": len(rows)}
            | {"failed": len(rows) - len(scored), **selection}
            | {"best": max(scores, default=None), "rank_correlation": correlation}
        )

    def select_and_evaluate(self, parents: list[Path]) -> tuple[list[dict[str, Any]], dict[str, float]]:
        """The selected children's rows, and either how many a given δ had passed over or how large δ became."""
        level, children = len(parents[0]), Children(self.space, self.levels, parents, self.prefixes)
        rng, seen = np.random.default_rng([_SELECTION, self.seed, level]), set()
        predicted = self._predict(parents) if level else rng.random(len(children))
        rows: dict[int, dict[str, Any]] = {}

        def accept(index: int) -> bool:
            if not children.exists(index):
                return False
            cell = self.space.canonical(children[index])
            is_new = cell not in seen
            seen.add(cell)
            return is_new and (self.prefixes is not None or self.admits(children.blocks(index)))

        def evaluate(indices: list[int]) -> None:
            for index, result in zip(indices, self.evaluate([children[index] for index in indices]), strict=True):
                place = {"level": level + 1, "path": children.path(index)}
                prediction = float(predicted[index]) if level else None
                rows[index] = {"architecture": str(children[index]), **result, **place, "predicted": prediction}

        quota, automatic = self.quotas()[level], self.diversity.delta == "auto"
        has_choice = quota < len(children)
        if automatic and has_choice:
            rounds = AutomaticDelta(children, predicted, quota, self.diversity, rng, accept)
            while indices := self.agree(rounds.select({index: row["score"] for index, row in rows.items()})):
                evaluate(indices)
            return list(rows.values()), {"delta": rounds.delta}
        diversity = self.diversity if has_choice or (level and not automatic) else Diversity(delta=0)
        indices, filled = diverse_m_best(children, predicted, quota, diversity, rng, accept)
        evaluate(self.agree(indices))
        return list(rows.values()), {"delta": 0.0} if automatic else {"filled": filled}

    def _prepare_refit(self, level: int) -> None:
        """A failure counts as the worst score."""
        seed_torch(self.seed, _SURROGATE, level)
        sequences = [self._sequence(row["path"]) for row in self.candidates]
        scores = torch.tensor([-np.inf if row["score"] is None else row["score"] for row in self.candidates])
        self._batches = self.surrogate.batches(sequences, scores, self.pnas.surrogate_steps)
        optimizer = self.trainer.optimizers[0]
        optimizer.state.clear()  # The targets are ranks, which all move with each level.
        optimizer.param_groups[0]["lr"] = LATER_RATE if level else FIRST_RATE

    def _sequence(self, path: Path) -> list[int]:
        return [token for tokens, choice in zip(self.tokens, path, strict=False) for token in tokens[choice].tolist()]

    def _predict(self, parents: list[Path]) -> Floats:
        sequences = torch.tensor([self._sequence(parent) for parent in parents], device=self.device)
        blocks = self.tokens[len(parents[0])].to(self.device)
        return self.surrogate.extend(sequences, blocks).flatten().double().cpu().numpy()

    def _rows(self, level: int) -> list[dict[str, Any]]:
        return [row for row in self.candidates if row["level"] == level]

    def _report(self, row: dict[str, Any]) -> None:
        logged = {name: row[name] for name in ("best", "rank_correlation") if row[name] is not None}
        self.log_dict(logged, on_step=False, on_epoch=True, batch_size=1)
        correlation = row["rank_correlation"]
        log.info(
            f"Level {row['level']}: evaluated {row['evaluated']} of {row['expanded']:,} cells, "
            f"best {row['best'] or 0:.4f}"
            + ("." if correlation is None else f", surrogate's rank correlation {correlation:.2f}.")
            + (f" δ reached {row['delta']:.2g}." if row.get("delta") else "")
            + (f" δ left too few, so {row['filled']} are the best of the rest." if row.get("filled") else "")
        )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(candidates=self.candidates, history=self.history)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.candidates, self.history = checkpoint["candidates"], checkpoint["history"]
        checkpoint["optimizer_states"] = []  # Each level starts its own, and release 0.2 stored none.


def blocks_by_level(space: Space, depth: int) -> list[list[Block]]:
    return [eligible_blocks(space, node) for node in space.levels()[:depth]]
