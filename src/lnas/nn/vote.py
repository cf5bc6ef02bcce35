"""An ensemble that votes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Vote(nn.Module):
    """The majority wins, and the mean probability, which is worth less than one vote, breaks ties."""

    def __init__(self, members: Sequence[nn.Module], multilabel: bool = False) -> None:
        super().__init__()
        self.members, self.multilabel = nn.ModuleList(members), multilabel

    def forward(self, inputs: Any) -> Tensor:
        logits = torch.stack([member(inputs) for member in self.members])
        if self.multilabel:
            return logits.sign().sum(0) + logits.tanh().mean(0)
        votes = (logits == logits.amax(-1, keepdim=True)).to(logits.dtype).sum(0)
        return (votes + logits.softmax(-1).mean(0) + 1e-6).log()


def vote(members: Sequence[nn.Module], multilabel: bool = False) -> nn.Module:
    """One member stands for itself, with its own logits."""
    return members[0] if len(members) == 1 else Vote(members, multilabel)
