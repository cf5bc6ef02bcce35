"""Starts a network from a pretrained one's weights, under a head that is fitted to its features."""

import numpy as np
import torch
from torch import Tensor, nn

from lnas.data.base import Split
from lnas.data.batches import CPU
from lnas.engine.executor import Executor
from lnas.spaces.base import Space
from lnas.training.classifier import Classifier

BATCH, RANKED_BATCHES = 32, 3
PROBED_IMAGES, PER_OUTPUT = (384, 4096), 16
RIDGE = 0.1
"""On the head's weights, for features of unit variance."""
_IMAGES = 13


def inherit(space: Space, module: Classifier, train: Split, device: torch.device) -> None:
    """Nothing, in a space whose networks start from random weights. Every rank does the same."""
    if space.inherits:
        images = [train.batch(part, CPU)[0] for part in _batches(module, train)[:RANKED_BATCHES]]
        space.inherit(module.network, module.task, images)
        fit_head(module, train, device)


def _batches(module: Classifier, train: Split) -> list[np.ndarray]:
    wanted = np.clip(PER_OUTPUT * len(module.task.classes), *PROBED_IMAGES)
    chosen = np.random.default_rng([_IMAGES, module.seed]).permutation(len(train))[:wanted]
    return np.array_split(chosen, -(-len(chosen) // BATCH))


def fit_head(module: Classifier, train: Split, device: torch.device) -> None:
    """A random head's first gradients would tear up the inherited features before it has learnt to read them."""
    network = module.network
    linear = next((layer for layer in network.head.modules() if isinstance(layer, nn.Linear)), None)
    if linear is None:
        return
    features, labels = list[Tensor](), list[Tensor]()
    # A GPU's graph would leave the hook out.
    executor = module.executor if device.type == "cpu" else Executor(network, False)
    # In training mode, so that the norms behind a cut learn their new statistics on the way.
    network.to(device).train()
    # The hook is on the head, which the engine leaves to PyTorch.
    with torch.no_grad(), linear.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0].clone())):
        for part in _batches(module, train):
            images, targets = train.batch(part, device)
            executor(images)
            labels.append(targets)
    _fit(module, linear, torch.cat(features), torch.cat(labels))
    network.cpu()


def _fit(module: Classifier, linear: nn.Linear, features: Tensor, labels: Tensor) -> None:
    mean, scale = features.mean(0), features.std(0).mean().clamp(min=1e-6)
    scores = (features - mean) / scale
    for weight in linear.parameters():
        nn.init.zeros_(weight)
    head = module.objective.head(linear).to(features.device)
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = module.objective.loss(head(scores), labels) + RIDGE / 2 * linear.weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    optimizer.zero_grad()
    with torch.no_grad():
        linear.bias.sub_(linear.weight.div_(scale) @ mean)
