"""Augmentation of a whole batch on its device. The random numbers are drawn on the host, which never waits."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lnas.data.base import send


@dataclass(frozen=True)
class Augmentation:
    flip: bool = False
    """Mirror half of the images, left to right."""
    shift: float = 0.0
    """The largest translation, as a fraction of the side. 0.125 is the papers' crop from 4 px of black padding."""
    cutout: float = 0.0
    """The side of the erased square, as a fraction of the image's. 0.5 is the papers' 16 px."""
    jitter: float = 0.0
    """Brightness, contrast and saturation are each scaled by 1 ± this."""
    fill: tuple[float, ...] = (0.0,)
    """Cutout's colour. The papers erase to zero after normalising, which is the mean before."""
    levels: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """Each channel's black and white, where a user's transform has moved them from 0 and 1."""

    def __call__(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        if self.flip or self.shift:
            images = self._move(images, rng)
        if self.jitter and self.levels:
            black, white = send(np.array(self.levels, np.float32), images.device)[..., None, None]
            images = torch.lerp(black, white, self._recolour((images - black) / (white - black), rng))
        elif self.jitter:
            images = self._recolour(images, rng)
        if self.cutout:
            images = self._erase(images, rng)
        return images

    def _move(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        count, _, height, width = images.shape
        # On tiny images a whole pixel is too coarse a step, so a reach below one pixel interpolates.
        fine = 0 < self.shift * min(height, width) < 1
        axes = []
        for side in (width, height):
            reach = self.shift * side
            offsets = rng.uniform(-reach, reach, count) if fine else rng.integers(-int(reach), int(reach) + 1, count)
            axes.append((2 * (np.arange(side) + offsets[:, None]) + 1) / side - 1)
        if self.flip:
            axes[0] *= rng.choice([-1, 1], (count, 1))
        x, y = (send(axis.astype(np.float32), images.device) for axis in axes)
        grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
        return F.grid_sample(images, grid, mode="bilinear" if fine else "nearest", align_corners=False)

    def _recolour(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        factors = rng.uniform(max(0, 1 - self.jitter), 1 + self.jitter, (3, len(images), 1, 1, 1))
        brightness, contrast, saturation = send(factors.astype(np.float32), images.device)
        images = (images * brightness).clamp(0, 1)
        images = torch.lerp(_grey(images).mean((2, 3), keepdim=True), images, contrast).clamp(0, 1)
        return torch.lerp(_grey(images), images, saturation).clamp(0, 1)

    def _erase(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """The square's centre falls anywhere in the image, so a part of it may lie outside (DeVries and Taylor)."""
        length = round(self.cutout * min(images.shape[2:]))
        inside = []
        for side in images.shape[2:]:
            position = np.arange(side) - rng.integers(side, size=(len(images), 1)) + length // 2
            inside.append(send((position >= 0) & (position < length), images.device))
        rows, columns = inside
        fill = send(np.array(self.fill, np.float32), images.device)[:, None, None]
        return torch.where(rows[:, None, :, None] & columns[:, None, None, :], fill, images)


def _grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue
