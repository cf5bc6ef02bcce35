"""Runs each kind of operation on the tape and in eager PyTorch, and compares the two before the tape is trusted.

A whole network would make a poor test. Its depth magnifies rounding, so that the verdict would depend on the weights of
the moment, and a resumed run might then take another path. A copy of one operation has seeded weights and one verdict.
"""

import copy
from collections.abc import Hashable

import torch
from torch import Tensor, fx, nn

from lnas.core.architecture import Edge
from lnas.core.task import Task
from lnas.engine.plan import Plan
from lnas.engine.program import Program
from lnas.engine.trace import UntraceableError
from lnas.nn.cell import Cell
from lnas.nn.network import Network

IMAGES, TOLERANCE = 5, 2e-3
ATTEMPTS = 3
"""Rounding now and then puts one value on the other side of a ReLU. A fault shows every time."""

_verdicts: dict[Hashable, bool] = {}
"""For the whole process, since the candidates of a search are made of the same few operations."""


def require_agreement(plan: Plan) -> None:
    mode = plan.trace.batch_statistics, plan.layout.gradients
    for part, (channels, *sides) in plan.fallback.parts(plan.network.layers):
        # Smaller sides with the same remainders meet the same borders.
        shape = (channels, *(min(side, 8 + side % 8) for side in sides))
        key = (mode, shape, *map(_settings, part.modules()))
        if key not in _verdicts:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.set_grad_enabled(mode[1]):
                torch.default_generator.manual_seed(0)
                _verdicts[key] = any(_agrees(part, shape, *mode) for _ in range(ATTEMPTS))
        if not _verdicts[key]:
            raise UntraceableError(f"a {type(part).__name__} that the engine computes otherwise than PyTorch")


def _settings(module: nn.Module) -> tuple[type, str]:
    if isinstance(module, fx.GraphModule):  # Each has a class of its own.
        return fx.GraphModule, module.code
    return type(module), repr([value for name, value in vars(module).items() if not name.startswith("_")])


def _agrees(part: nn.Module, shape: tuple[int, ...], batch_statistics: bool, gradients: bool) -> bool:
    fast = _around(copy.deepcopy(part), shape)
    plain, images = copy.deepcopy(fast), torch.randn(IMAGES, *shape)
    gates, plain_gates = (torch.tensor([0.7], requires_grad=gradients) for _ in range(2))
    found = Program(Plan(fast, images.shape, True, batch_statistics, gradients))(images, gates)[-1]
    expected = plain.features((images, images), plain_gates.unbind())[-1]
    if found.shape != expected.shape or not (_close([found], [expected]) and _close(_buffers(fast), _buffers(plain))):
        return False
    if not gradients:
        return True
    direction = torch.randn(expected.shape)
    return _close(_gradient(found, direction, fast, gates), _gradient(expected, direction, plain, plain_gates))


def _around(part: nn.Module, shape: tuple[int, ...]) -> Network:
    """The part on a gated edge, behind a convolution whose gradient depends on the part's own."""
    with torch.no_grad():
        for weight in part.requires_grad_().parameters():
            weight.normal_(std=weight[0].numel() ** -0.5)
        for statistic in _buffers(part):
            statistic.copy_(0.5 + torch.rand(statistic.shape))
    front = nn.Conv2d(shape[0], shape[0], 3, padding=1, groups=shape[0], bias=False)
    cell = Cell([front], [Edge("cell", 1, 0, "part")], lambda edge: part, [1])
    return Network(Task(shape, ()), [cell], nn.Identity())


def _buffers(module: nn.Module) -> list[Tensor]:
    return list(module.buffers())


def _gradient(output: Tensor, direction: Tensor, network: Network, gates: Tensor) -> list[Tensor]:
    return list(torch.autograd.grad(output, [gates, *network.parameters()], direction, materialize_grads=True))


def _close(found: list[Tensor], expected: list[Tensor]) -> bool:
    a, b = (torch.cat([tensor.detach().flatten() for tensor in tensors]) for tensors in (found, expected))
    return bool((a - b).norm() <= TOLERANCE * (1 + b.norm()))
