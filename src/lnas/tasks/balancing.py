"""Moves a trained model's decisions to where its classes count alike on images that it has not seen.

A network learns its few rare examples by heart, and then names their class less often than the loss meant it to. So,
as in Menon et al. 2021, a multiple τ of the log shares is taken off its logits afterwards. One number can be fitted on
even two rare validation examples, which a threshold for each class could not.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

LIMITS = (-1.0, 2.0)
SHARPNESS = 4.0
"""Of the loss that τ minimises. Label smoothing keeps logits so close that the plain loss hardly sees a mistake."""
TINY = 1e-7


def for_classes(probabilities: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """What to add to each class's logit. A class that `labels` lack gets no more than the rarest that they have."""
    counts = labels.bincount(minlength=len(shares)).double()
    seen = counts > 0
    logits = probabilities.double().clamp(min=1e-30).log().where(seen, -torch.inf)
    direction = -shares.clamp(shares[seen].min(), shares[seen].max()).clamp(min=TINY).log()
    weights = torch.where(seen, 1 / counts, 0)
    direction = direction - direction.min()
    return _best_multiple(direction, lambda offsets: F.cross_entropy(SHARPNESS * (logits + offsets), labels, weights))


def for_labels(probabilities: Tensor, labels: Tensor, shares: Tensor) -> Tensor:
    """What to add to each label's logit. One that never varies in `labels` gets nothing."""
    logits, labels = probabilities.double().logit(TINY), labels.double()
    found = labels.mean(0)
    varies = (found > 0) & (found < 1)
    weights = torch.where(varies, 1 / torch.where(labels > 0, found, 1 - found), 0)
    return _best_multiple(
        -shares.logit(TINY) * varies,
        lambda offsets: F.binary_cross_entropy_with_logits(SHARPNESS * (logits + offsets), labels, weights),
    )


def _best_multiple(direction: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    from scipy.optimize import minimize_scalar

    tau = minimize_scalar(lambda tau: float(loss(float(tau) * direction)), bounds=LIMITS, method="bounded").x
    return (float(tau) * direction).float()
