"""The network of all candidate edges, with its architecture weights α."""

from collections.abc import Callable, Container, Hashable

import numpy as np
import torch
from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.nn.network import Network


class Supernet(nn.Module):
    """`alpha` has one entry for each of `candidates.edges`. Those other than zero operations are the players."""

    choice: Tensor
    slots: Tensor
    has_rivals = True
    """Whether the players between two nodes share one gate's worth of weight."""

    def __init__(self, candidates: Architecture, network: Network, players: Container[Edge] | None = None) -> None:
        super().__init__()
        self.candidates, self.network = candidates, network
        edges = candidates.edges
        self.alpha = nn.Parameter(torch.zeros(len(edges)), requires_grad=False)
        plays = [edge.operation != NONE if players is None else edge in players for edge in edges]
        self.players = np.flatnonzero(plays)
        player = {edges[index]: number for number, index in enumerate(self.players)}
        self.owners = np.array([player[edge] for edge in network.edges])
        """The player behind each of the network's gates. All cells of one type share their players."""
        pairs = {pair: number for number, pair in enumerate(sorted({edge[:3] for edge in edges}))}
        self.register_buffer("choice", torch.tensor([pairs[edge[:3]] for edge in edges]), persistent=False)
        self.register_buffer("slots", torch.from_numpy(self.players[self.owners]), persistent=False)

    def gates(self) -> Tensor:
        """The softmax of α over the operations that join the same two nodes, for each of the network's gates."""
        return self._shares()[self.slots]

    def preferences(self) -> list[float]:
        """What the search ends with: for each candidate edge, a number of which more is better."""
        return self.alpha.tolist()

    def pairs(self) -> np.ndarray:
        """For each player, a number from 0 for the two nodes that it joins."""
        return np.unique(self.choice.cpu().numpy()[self.players], return_inverse=True)[1]

    def factors(self) -> list[list[Hashable]]:
        """What players have in common: the two nodes that they join, and their operation on that kind of edge.

        Edges from a cell's inputs are one kind and those within it another, since only the first may reduce.
        """
        edges = [self.candidates.edges[index] for index in self.players]
        inner = {(edge.group, edge.target) for edge in edges}
        return [self.pairs().tolist(), [(e.group, (e.group, e.source) in inner, e.operation) for e in edges]]

    def renormaliser(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a coalition to each player's factor, such that the gates between two nodes still add up to one."""
        shares, pairs = self._shares().cpu().numpy()[self.players], self.pairs()

        def factors(present: np.ndarray) -> np.ndarray:
            return present / np.maximum(1 - np.bincount(pairs, shares * ~present), 1e-6)[pairs]

        return factors

    def _shares(self) -> Tensor:
        rivals = self.choice[:, None] == self.choice
        return self.alpha.where(rivals, -torch.inf).softmax(1).diagonal()
