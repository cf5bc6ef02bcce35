"""The usual way of doing each job, which the speed benchmark measures against."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lnas.nn.cell import Cell
from lnas.nn.network import Network


def unshared(network: Network) -> Network:
    """Every edge computes its own pools, as where each edge is a module."""
    for cell in network.modules():
        if isinstance(cell, Cell):
            cell.keys = list(range(len(cell.keys)))
    return network


def stepper(parameters: list[nn.Parameter]) -> Callable[[Tensor], float]:
    optimizer = torch.optim.SGD(parameters, 0.01, momentum=0.9, weight_decay=3e-4)

    def step(loss: Tensor) -> float:
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 5)
        optimizer.step()
        return loss.item()

    return step


class PerImage(Dataset[tuple[Tensor, int]]):
    """Augments one PIL image at a time."""

    def __init__(self, images: np.ndarray, labels: np.ndarray, cutout: bool) -> None:
        self.images, self.labels = images, labels
        steps: list[Any] = [transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        self.transform = transforms.Compose(steps + [transforms.RandomErasing(1, (0.25, 0.25), (1, 1))] * cutout)

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), int(self.labels[index])


def train_epoch(network: Network, dataset: PerImage, batch_size: int, drop_path: float, device: torch.device) -> None:
    step = stepper(list(network.parameters()))
    droppable = [drop_path and not isinstance(operation, nn.Identity) for operation in network.operations]
    for images, labels in DataLoader(dataset, batch_size, shuffle=True, drop_last=True):
        images, labels, keep = images.to(device), labels.to(device), 1 - drop_path
        gates = [(torch.rand(len(images), 1, 1, 1, device=device) < keep) / keep if d else 1.0 for d in droppable]
        *tapped, last = network.features(network.start(images), gates)
        loss = F.cross_entropy(network.finish(last, images), labels)
        step(loss + 0.4 * F.cross_entropy(network.auxiliary(tapped[0]), labels) if network.auxiliary else loss)
