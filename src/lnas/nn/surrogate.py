"""PNAS's predictor: an LSTM that reads a cell block by block and predicts its score."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HIDDEN, BATCH_SIZE = 100, 64
Examples = tuple[Tensor, Tensor, Tensor]
"""Padded tokens, their lengths and their targets."""


class Predictor(nn.Module):
    """Tokens are (input, operation) for each edge in turn. Operations are numbered after the inputs."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.output = nn.Linear(HIDDEN, 1)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        states = self.lstm(self.embedding(tokens))[0]
        return self._score(states[torch.arange(len(tokens), device=tokens.device), lengths - 1])

    @torch.no_grad()
    def extend(self, parents: Tensor, blocks: Tensor) -> Tensor:
        """The score of every parent followed by every block, shaped (parents, blocks).

        A parent is read once, and blocks that start alike share those steps, which saves about 95 % of the work.
        """
        lstm = self.lstm
        table = F.linear(self.embedding.weight, lstm.weight_ih_l0, lstm.bias_ih_l0 + lstm.bias_hh_l0)  # type: ignore[arg-type,operator]
        steps, known = [], blocks.new_zeros(len(blocks))
        for column in blocks.T:
            prefixes, known = torch.stack([known, column], 1).unique(dim=0, return_inverse=True)
            steps.append(prefixes.unbind(1))
        scores = []
        for some in parents.split(max(1, 4096 // len(blocks))):
            hidden, cell = (state.transpose(0, 1) for state in lstm(self.embedding(some))[1])
            for prefix, token in steps:
                gates = F.linear(hidden, cast(Tensor, lstm.weight_hh_l0))[:, prefix] + table[token]
                admit, forget, candidate, emit = gates.chunk(4, -1)
                cell = forget.sigmoid() * cell[:, prefix] + admit.sigmoid() * candidate.tanh()
                hidden = emit.sigmoid() * cell.tanh()
            scores.append(self._score(hidden)[:, known])
        return torch.cat(scores)

    def _score(self, hidden: Tensor) -> Tensor:
        return cast(Tensor, self.output(hidden).squeeze(-1).sigmoid())


class Surrogate(nn.Module):
    """An ensemble. Each member leaves another share of the data out."""

    def __init__(self, vocabulary: int, members: int = 5) -> None:
        super().__init__()
        self.members = nn.ModuleList(Predictor(vocabulary) for _ in range(members))

    def batches(self, sequences: list[list[int]], scores: Tensor, steps: int) -> list[list[Examples]]:
        """For each step, one batch for each member."""
        tokens = nn.utils.rnn.pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences])
        # Ranks are all that selection uses, and raw accuracies would crowd into a sliver of the sigmoid's range.
        ordered = scores.sort().values
        ranks = (torch.searchsorted(ordered, scores) + torch.searchsorted(ordered, scores, right=True)) / 2
        targets = 0.1 + 0.8 * ranks / len(scores)
        folds, by_member = torch.randperm(len(scores)) % len(self.members), []
        for number in range(len(self.members)):
            own = (folds != number if len(scores) >= len(self.members) > 1 else folds >= 0).nonzero()[:, 0]
            draws = [own[torch.randperm(len(own))[:BATCH_SIZE]] for _ in range(steps)]
            by_member.append([(tokens[rows], lengths[rows], targets[rows]) for rows in draws])
        return [list(step) for step in zip(*by_member, strict=True)]

    def loss(self, batches: list[Examples]) -> Tensor:
        """The members share no weight, so one optimiser on their summed losses trains each by itself."""
        pairs = zip(self.members, batches, strict=True)
        losses = [F.l1_loss(member(tokens, lengths), targets) for member, (tokens, lengths, targets) in pairs]
        return torch.stack(losses).sum()

    def extend(self, parents: Tensor, blocks: Tensor) -> Tensor:
        return torch.stack([cast(Predictor, member).extend(parents, blocks) for member in self.members]).mean(0)
