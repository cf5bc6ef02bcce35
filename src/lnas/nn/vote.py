"""An ensemble that votes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lnas.core.task import Task
from lnas.tasks import objective_of


class Vote(nn.Module):
    def __init__(self, members: Sequence[nn.Module], task: Task) -> None:
        super().__init__()
        self.members, self.objective = nn.ModuleList(members), objective_of(task)

    def forward(self, inputs: Any) -> Tensor:
        return self.objective.vote(torch.stack([member(inputs) for member in self.members]))


def vote(members: Sequence[nn.Module], task: Task) -> nn.Module:
    """One member stands for itself, with its own outputs."""
    return members[0] if len(members) == 1 else Vote(members, task)
