"""Orders each bundle's units by what they add to those before them, and predicts the cut ones from the kept.

A trained layer's channels are correlated, so much of what a cut takes from a reader can be given back: the reader is
refitted, by least squares, to compute its old output from the units that remain.
"""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, fx, nn

from lnas.nn.pruning.anatomy import NORMS, Anatomy, Bundle

DAMPING = 1e-3
"""Of the mean variance, added to each unit's. A reader behind a global pool sees fewer examples than channels."""
MOST_ROWS = 4096
"""Of one batch's pixels, that a covariance takes."""
MOST_ROUNDS = 48


class Moments:
    """Of what one layer reads. A unit's several values, such as a head's, count as further examples of it."""

    def __init__(self, units: int) -> None:
        self.units, self.batches = units, 0
        self.mean, self.covariance = torch.zeros(()), torch.zeros((), dtype=torch.float64)

    def add(self, values: Tensor, axis: int) -> None:
        rows = values.movedim(axis, -1).flatten(0, -2)
        rows = rows[torch.linspace(0, len(rows) - 1, min(len(rows), MOST_ROWS)).long()]
        mean = rows.mean(0)
        centred = (rows - mean).unflatten(1, (self.units, -1)).transpose(1, 2).flatten(0, 1)
        self.batches += 1
        self.mean = self.mean + (mean - self.mean) / self.batches
        self.covariance = self.covariance + (centred.T @ centred / len(centred) - self.covariance) / self.batches

    def damped(self) -> Tensor:
        damping = DAMPING * self.covariance.diagonal().mean() + 1e-12
        return self.covariance + damping * torch.eye(self.units, dtype=torch.float64)

    def predictor(self, kept: Tensor) -> Tensor:
        """Shaped (units, kept): the best linear guess of all centred units from the kept ones."""
        covariance = self.damped()
        return torch.linalg.solve(covariance[kept][:, kept], covariance[kept]).T


class Ranking:
    """From a few batches of the user's images.

    With `adapts`, `network` is a copy whose norms hold the statistics of those images, as they will in fine-tuning.
    """

    def __init__(self, anatomy: Anatomy, batches: Iterable[Tensor], adapts: bool) -> None:
        self.anatomy, self.network = anatomy, copy.deepcopy(anatomy.traced)
        self.moments: dict[fx.Node, Moments] = {}
        """By reader. A bundle that only a new head will read has them under the output."""
        self._orders: dict[Bundle, tuple[Tensor, Tensor]] = {}
        norms = [module for module in self.network.modules() if adapts and isinstance(module, NORMS)]
        momenta = [norm.momentum for norm in norms]
        for count, images in enumerate(batches, start=1):
            for norm in norms:
                norm.train().momentum = 1 / count
            with torch.no_grad():
                _Observer(self).run(images.contiguous(memory_format=torch.channels_last))
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.eval().momentum = momentum

    def order(self, bundle: Bundle) -> Tensor:
        return self._ranked(bundle)[0]

    def lost(self, bundle: Bundle) -> Tensor:
        """For each width from 0, the share of its readers' variance that the kept units leave unexplained."""
        remaining = torch.cat([self._ranked(bundle)[1], torch.zeros(1)]).flip(0).cumsum(0).flip(0)
        return remaining / remaining[0].clamp(min=1e-30)

    def _ranked(self, bundle: Bundle) -> tuple[Tensor, Tensor]:
        if bundle not in self._orders:
            read = bundle.readers or [self.anatomy.output]
            covariances = [self.moments[node].damped().float() for node in read]
            weights = [self._by_unit(node, bundle) for node in bundle.readers] or [torch.eye(bundle.units)]
            self._orders[bundle] = greedy_order(weights, covariances)
        return self._orders[bundle]

    def _by_unit(self, reader: fx.Node, bundle: Bundle) -> Tensor:
        """A reader's weights as a column for each unit, with no more rows than it takes to keep their products."""
        weight = self.network.get_submodule(str(reader.target)).get_parameter("weight").detach()
        rows = weight.flatten(1).unflatten(1, (bundle.units, -1)).transpose(1, 2).flatten(0, 1)
        return torch.linalg.qr(rows, mode="r")[1] if len(rows) > bundle.units else rows.clone()

    def refitted(self, reader: fx.Node, layer: nn.Module, kept: Tensor) -> tuple[Tensor, Tensor]:
        """The reader's weight for the kept units, and what it must add to its output to keep that output's mean."""
        moments, weight = self.moments[reader], layer.get_parameter("weight").detach()
        by_unit = weight.unflatten(1, (moments.units, -1))
        new = torch.einsum("ou...,uk->ok...", by_unit, moments.predictor(kept).to(weight)).flatten(1, 2)
        mean = moments.mean.view(moments.units, -1)
        return new, _response(weight, mean.flatten()) - _response(new, mean[kept].flatten())


class _Observer(fx.Interpreter):
    def __init__(self, ranking: Ranking) -> None:
        super().__init__(ranking.network, graph=ranking.anatomy.traced.graph)
        self.anatomy, self.moments = ranking.anatomy, ranking.moments

    def run_node(self, node: fx.Node) -> Any:
        value, bundle = super().run_node(node), self.anatomy.carried.get(node)
        readers = [user for user in node.users if self.anatomy.read_by(user)]
        if bundle and (readers or node is self.anatomy.output):
            moments = self.moments.setdefault(readers[0] if readers else node, Moments(bundle.units))
            self.moments.update(dict.fromkeys(readers, moments))
            moments.add(value, self.anatomy.axis(node))
        return value


def greedy_order(weights: list[Tensor], covariances: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The units, each explaining most of what the readers' outputs still lack, and the share that each explains.

    These are the pivots of a Cholesky factorisation. Each reader has its weights and the covariance of what it reads,
    and counts alike. A wide bundle takes a few units between one look at the gains and the next.
    """
    units = len(covariances[0])
    # An effect is how a unit, with all that it predicts, moves the reader's outputs.
    effects = [weight @ covariance for weight, covariance in zip(weights, covariances, strict=True)]
    effects = [own / (own * weight).sum().sqrt().clamp(min=1e-20) for own, weight in zip(effects, weights, strict=True)]
    order, gains, is_left = (
        torch.zeros(units, dtype=torch.long),
        torch.zeros(units),
        torch.ones(units, dtype=torch.bool),
    )
    covariances = [covariance.clone() for covariance in covariances]
    for places in torch.arange(units).split(-(-units // MOST_ROUNDS)):
        pairs = list(zip(effects, covariances, strict=True))
        promised = sum(effect.square().sum(0) / own.diagonal().clamp(min=1e-30) for effect, own in pairs)
        order[places] = chosen = torch.where(is_left, promised, -1).topk(len(places)).indices
        is_left[chosen] = False
        for effect, covariance in pairs:
            factor = torch.linalg.cholesky(covariance[chosen][:, chosen])
            rows = torch.linalg.solve_triangular(factor, covariance[chosen], upper=False)
            explained = torch.linalg.solve_triangular(factor, effect[:, chosen].T, upper=False)
            gains[places] += explained.square().sum(1)
            effect.addmm_(explained.T, rows, alpha=-1)
            covariance.addmm_(rows.T, rows, alpha=-1)
    return order, gains


def _response(weight: Tensor, constant: Tensor) -> Tensor:
    return weight[..., None].flatten(2).sum(2) @ constant
