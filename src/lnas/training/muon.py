"""Muon (Jordan et al. 2024) for convolutions that mix channels, and AdamW for all other weights.

PyTorch's own takes only matrices, one at a time, in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Callable
from math import sqrt
from typing import Any

import torch
from torch import Tensor

COEFFICIENTS, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
"""Of the paper's polynomial, which takes every singular value near to 1."""
ADAM_RMS = 0.2
"""The usual size of AdamW's update. With it, one learning rate and one decay serve both (Liu et al. 2025)."""


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of a batch, by Newton and Schulz's iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    (a, b, c), x = COEFFICIENTS, matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """It takes AdamW's arguments. The first β is also the momentum of the convolutions."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        taken: dict[Tensor, Tensor] = {}
        for group in self.param_groups:
            alike: dict[torch.Size, list[Tensor]] = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.dim() == 4 and weight.shape[1] > 1:
                    alike[weight.shape].append(weight)
                    taken[weight], weight.grad = weight.grad, None  # So that AdamW passes it by.
            for weights in alike.values():
                self._move(weights, [taken[weight] for weight in weights], group)
        super().step()
        for weight, grad in taken.items():
            weight.grad = grad
        return loss

    @torch.no_grad()
    def _move(self, weights: list[Tensor], grads: list[Tensor], group: dict[str, Any]) -> None:
        """Weights of one shape, by Nesterov's momentum."""
        for weight in weights:
            if not self.state[weight]:  # AdamW loads no state without a step.
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momenta, beta = [self.state[weight]["momentum"] for weight in weights], group["betas"][0]
        torch._foreach_lerp_(momenta, grads, 1 - beta)
        ahead = torch.stack(grads).lerp_(torch.stack(momenta), beta)
        update = orthogonalised(ahead.flatten(2))
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        rate = group["lr"] * ADAM_RMS * sqrt(max(update.shape[1:]))
        torch._foreach_add_(weights, update.reshape(ahead.shape).unbind(), alpha=-rate)
