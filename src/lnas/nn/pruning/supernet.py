"""The whole network as a supernet, whose players are residual branches and the weaker half of each bundle."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, fx, nn

from lnas.core.architecture import Architecture, Edge
from lnas.nn.cell import Gate
from lnas.nn.pruning.anatomy import Bundle
from lnas.nn.pruning.cutting import Cut
from lnas.nn.pruning.networks import Block, CutNetwork
from lnas.nn.pruning.ranking import Ranking
from lnas.nn.supernet import Supernet

LEAST_WORTH = 0.05
"""Of the mean. An estimate below it is taken for noise, so that no cut is thought to be free."""


class Players(NamedTuple):
    """One bundle's. The edge of its whole width plays for its weaker half. If it ends a residual branch, the edge of
    half its width plays for the rest, and so for the branch."""

    half: Edge
    whole: Edge
    is_branch: bool


class Masked(nn.Module):
    """A reader that has all its units, or is refitted to the stronger half, or gives its mean for want of any."""

    kept: Tensor
    constant: Tensor

    def __init__(self, cut: Cut, reader: fx.Node, bundle: Bundle, ranking: Ranking | None) -> None:
        super().__init__()
        self.whole, self.axis = cut.module(reader, ranking), cut.anatomy.axis(reader)
        self.halved = Cut(cut.anatomy, cut.last, {bundle: bundle.half}).module(reader, None)
        outputs, inputs = self.whole.get_parameter("weight").shape[:2]
        kept, offset, mean = torch.arange(bundle.half), torch.zeros(outputs), torch.zeros(outputs)
        if ranking:
            kept = ranking.order(bundle)[: bundle.half]
            weight, offset = ranking.refitted(reader, self.whole, kept)
            self.halved.weight, mean = nn.Parameter(weight), ranking.refitted(reader, self.whole, kept[:0])[1]
        bias = self.whole.state_dict().get("bias", 0)
        self.halved.bias = nn.Parameter(offset + bias)
        self.register_buffer("kept", torch.arange(inputs).view(bundle.units, -1)[kept].flatten())
        self.register_buffer("constant", mean + bias)

    def forward(self, x: Tensor, branch: Gate, weaker: Gate) -> Tensor:
        output = self._halved(x) if weaker is None else self.whole(x)
        if isinstance(weaker, Tensor):
            output = _blend(self._halved(x), output, weaker)
        if isinstance(branch, float):
            return output
        return _blend(self.constant.view(-1, *[1] * (x.dim() - 1 - self.axis)), output, branch)

    def _halved(self, x: Tensor) -> Tensor:
        # With the channels last, as they lie in memory.
        return cast(Tensor, self.halved(x.movedim(self.axis, -1)[..., self.kept].movedim(-1, self.axis)))


def _blend(absent: Tensor, present: Tensor, gate: Tensor | None) -> Tensor:
    share = present.new_zeros(1) if gate is None else gate.to(present)
    return torch.lerp(absent.to(present), present, share.view(-1, *[1] * (present.dim() - 1)))


def masked_blocks(cut: Cut, players: Mapping[Bundle, Players], ranking: Ranking | None) -> list[Block]:
    blocks = []
    for nodes in cut.blocks():
        body, edges = cut.graph(nodes, ranking), list[Edge]()
        readers = {node.target: (node, bundle) for node in nodes[1:] if (bundle := cut.anatomy.read_by(node))}
        if readers:
            with body.graph.inserting_after(next(iter(body.graph.nodes))):
                gates = body.graph.placeholder("gates")
        for call in [node for node in body.graph.nodes if node.op == "call_module" and node.target in readers]:
            reader, bundle = readers[call.target]
            body.set_submodule(str(call.target), Masked(cut, reader, bundle, ranking))
            half, whole, is_branch = players[bundle]
            call.args = call.args if is_branch else (*call.args, 1.0)
            for edge in (half, whole) if is_branch else (whole,):
                edges += [] if edge in edges else [edge]
                with body.graph.inserting_before(call):
                    call.args = (*call.args, body.graph.call_method("__getitem__", (gates, edges.index(edge))))
        body.recompile()
        blocks.append(Block(body, edges))
    return blocks


class Temperature(nn.Module):
    """All that the supernet of a user's own network has to learn, since that has its head already."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.scale


class CutSupernet(Supernet):
    """Every player is present in full, whatever α. Only the head learns, so that the refitted readers stay true.

    `lost` has `Ranking.lost` for the edges of each width.
    """

    has_rivals = False

    def __init__(
        self, candidates: Architecture, network: CutNetwork, players: Sequence[Players], lost: Mapping[Edge, float]
    ) -> None:
        super().__init__(candidates, network, set(network.edges))
        self._players = players
        network.register_buffer("lost", torch.tensor([lost.get(edge, 0.0) for edge in candidates.edges]))
        network.head = network.head if network.intake else Temperature()
        network.is_compiled = False
        network.layers.requires_grad_(False)
        self.train()

    def gates(self) -> Tensor:
        return torch.ones(len(self.slots), device=self.alpha.device)

    def preferences(self) -> list[float]:
        """Minus what each width is expected to lose.

        The weaker half's value says what its share of the variance is worth, and other widths lose in proportion.
        """
        edges, alpha = self.candidates.edges, self.alpha.double().cpu().numpy()
        lost, losses = self.network.get_buffer("lost").double().cpu().numpy(), np.zeros(len(edges))
        worth = alpha.clip(LEAST_WORTH * np.abs(alpha[self.players]).mean())
        for players in self._players:
            half, whole = edges.index(players.half), edges.index(players.whole)
            rivals = np.array([edge.target == players.whole.target for edge in edges])
            losses[rivals] = worth[whole] * lost[rivals] / max(lost[half], 1e-6)
            if players.is_branch:
                narrower = rivals & (lost > lost[half])
                losses[narrower] = worth[whole] + worth[half] * (lost[narrower] - lost[half]) / (1 - lost[half])
        return cast(list[float], (-losses).tolist())
