"""Each rule of the tape against eager PyTorch in 64 bits: outputs, gradients and statistics."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lnas.core.task import Task
from lnas.engine import check
from lnas.engine.executor import Executor
from lnas.nn.cell import Fixed
from lnas.nn.network import Network

WIDTH = 6


class Excite(nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.gate = nn.Sequential(nn.Conv2d(WIDTH, 3, 1), nn.SiLU(), nn.Conv2d(3, WIDTH, 1), gate)

    def forward(self, x):
        return x * self.gate(x.mean((2, 3), keepdim=True))


class ExciteByPool(Excite):
    def forward(self, x):
        return self.gate(F.adaptive_avg_pool2d(x, 1)).sigmoid() * x


def frozen(**options):
    norm = nn.BatchNorm2d(WIDTH, **options).eval()
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    return norm


RULES = {
    "bias": lambda: nn.Conv2d(WIDTH, 5, 3, 2, 1),
    "a stride past the kernel": lambda: nn.Conv2d(WIDTH, 7, 1, 3, bias=False),
    "a stride in one direction": lambda: nn.Conv2d(WIDTH, 3, (3, 2), (2, 1), (2, 0), (2, 1), bias=False),
    "depthwise bias, then a norm": lambda: nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, groups=WIDTH), frozen()),
    "groups": lambda: nn.Sequential(nn.Conv2d(WIDTH, 9, 3, 2, 1, groups=3, bias=False), nn.BatchNorm2d(9)),
    "groups of one pixel": lambda: nn.Conv2d(WIDTH, 4, 1, groups=2),
    "depthwise multiplier": lambda: nn.Conv2d(WIDTH, 2 * WIDTH, 3, groups=WIDTH),
    "frozen norm": frozen,
    "frozen norm without weights": lambda: frozen(affine=False),
    "SiLU": nn.SiLU,
    "SiLU in place": lambda: nn.SiLU(inplace=True),
    "hard-swish": nn.Hardswish,
    "GELU": nn.GELU,
    "GELU by tanh": lambda: nn.GELU("tanh"),
    "sigmoid": nn.Sigmoid,
    "hard sigmoid": nn.Hardsigmoid,
    "squeeze-excite": lambda: Excite(nn.Hardsigmoid()),
    "squeeze-excite by a pool": lambda: ExciteByPool(nn.Identity()),
}


@pytest.mark.parametrize("name", RULES)
def test_a_rule(name, monkeypatch):
    monkeypatch.setattr(check, "require_agreement", lambda plan: None)  # It would turn a fault into a refusal.
    torch.manual_seed(0)
    front = nn.Conv2d(2, WIDTH, 3, padding=1, bias=False), nn.BatchNorm2d(WIDTH)
    front[1].weight.data = torch.tensor([0.1, 1, 2, 4, 10, 40])  # So that every part of a curve is met.
    fast = Network(Task((2, 7, 5), ()), [Fixed(*front, RULES[name]())], nn.Identity())
    exact, images = copy.deepcopy(fast).double(), torch.randn(19, 2, 7, 5)
    executor = Executor(fast, compile=True)

    found, expected = executor(images)[0], exact(images.double())
    direction = torch.randn(found.shape)
    found.backward(direction), expected.backward(direction.double())
    pairs = [(found, expected), *zip(fast.buffers(), exact.buffers(), strict=True)]
    pairs += [(ours.grad, theirs.grad) for ours, theirs in zip(fast.parameters(), exact.parameters(), strict=True)]
    fast.eval(), exact.eval()
    with torch.no_grad():
        pairs.append((executor(images)[0], exact(images.double())))
    for ours, theirs in pairs:
        assert (ours - theirs).abs().max() <= 1e-4 * (1 + theirs.abs().max())
