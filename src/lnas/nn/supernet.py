"""The network of all candidate edges, with its architecture weights α."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture
from lnas.nn.network import Network


class Supernet(nn.Module):
    """`alpha` has one entry for each of `candidates.edges`. Those other than zero operations are the players."""

    choice: Tensor
    slots: Tensor

    def __init__(self, candidates: Architecture, network: Network) -> None:
        super().__init__()
        self.candidates, self.network = candidates, network
        edges = candidates.edges
        self.alpha = nn.Parameter(torch.zeros(len(edges)), requires_grad=False)
        self.players = np.array([index for index, edge in enumerate(edges) if edge.operation != NONE])
        player = {edges[index]: number for number, index in enumerate(self.players)}
        self.owners = np.array([player[edge] for edge in network.edges])
        """The player behind each of the network's gates. All cells of one type share their players."""
        pairs = {pair: number for number, pair in enumerate(sorted({edge[:3] for edge in edges}))}
        self.register_buffer("choice", torch.tensor([pairs[edge[:3]] for edge in edges]), persistent=False)
        self.register_buffer("slots", torch.from_numpy(self.players[self.owners]), persistent=False)

    def gates(self) -> Tensor:
        """The softmax of α over the operations that join the same two nodes, for each of the network's gates."""
        return self._shares()[self.slots]

    def renormaliser(self) -> Callable[[np.ndarray], np.ndarray]:
        """From a coalition to each player's factor, such that the gates between two nodes still add up to one."""
        shares, pairs = self._shares().cpu().numpy()[self.players], self.choice.cpu().numpy()[self.players]

        def factors(present: np.ndarray) -> np.ndarray:
            return present / np.maximum(1 - np.bincount(pairs, shares * ~present), 1e-6)[pairs]

        return factors

    def _shares(self) -> Tensor:
        rivals = self.choice[:, None] == self.choice
        return self.alpha.where(rivals, -torch.inf).softmax(1).diagonal()
