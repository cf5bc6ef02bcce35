"""The layers that networks are made of. The same cell serves a supernet and a derived network."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.core.architecture import NONE, Edge
from lnas.nn.isolation import is_repeatable, isolated

State = tuple[Any, ...]
"""The outputs of the last two layers, older first, and then whatever else operations take, such as a graph's edges."""
Gate = Tensor | float | None
"""What multiplies an operation's output: one number, one for each example, or None if the operation is masked."""
Mixer = Callable[[Callable[[int], Tensor], Sequence[int], Sequence[Gate], Sequence[Hashable]], Tensor]
"""Stands in for `mix`. It also gets a key for each slot, which is equal for slots that share one output."""


class Memo:
    """Keeps each part's last result while its arguments are the same tensors and equal numbers."""

    def __init__(self) -> None:
        self.known: dict[object, tuple[list[Any], Any]] = {}

    def __call__(self, key: object, arguments: list[Any], compute: Callable[..., Any]) -> Any:
        before = self.known.get(key)
        pairs = zip(before[0], arguments, strict=True) if before else ()
        if not before or not all(a is b or (isinstance(a, float) and a == b) for a, b in pairs):
            self.known[key] = arguments, compute(*arguments)
        return self.known[key][1]


def _recompute(key: object, arguments: list[Any], compute: Callable[..., Any]) -> Any:
    return compute(*arguments)


class Layer(nn.Module):
    """Maps a state to the next, given one gate for each of its `edges`, which are computed by its `operations`."""

    memo: Memo | None = None
    """Set while frozen weights score one coalition after another."""

    def __init__(self, edges: Iterable[Edge] = (), build: Callable[[Edge], nn.Module] | None = None) -> None:
        super().__init__()
        self.edges = [edge for edge in edges if edge.operation != NONE]
        self.operations = nn.ModuleList([isolated(build(edge)) for edge in self.edges] if build else [])


class Fixed(Layer):
    """A layer with nothing to search. A stem `restarts`: its output stands for the older layer too."""

    def __init__(self, *modules: nn.Module, restarts: bool = False) -> None:
        super().__init__()
        self.body, self.restarts = isolated(nn.Sequential(*modules)), restarts

    def forward(self, state: State, gates: Sequence[Gate]) -> State:
        output = self.body(state[1])
        return (output if self.restarts else state[1], output, *state[2:])


def mix(outputs: Callable[[int], Tensor], slots: Sequence[int], gates: Sequence[Gate]) -> Tensor:
    """The gated sum of some operations, of which the masked ones are not computed."""
    terms = [gated(outputs(slot), gate) for slot in slots if (gate := gates[slot]) is not None]
    return reduce(add, terms) if terms else outputs(slots[0]) * 0.0


def gated(output: Tensor, gate: Tensor | float) -> Tensor:
    return output if isinstance(gate, float) and gate == 1 else output * gate


class Cell(Layer):
    """A graph of nodes, each the sum of its edges, whose `outputs` are concatenated.

    `inputs` adapt the last one or two layers' outputs, which become the first nodes. With `parts` above 1
    (PC-DARTS), only the first 1/parts of the channels pass through the operations and the rest bypass them.
    """

    mixer: Mixer | None = None
    """Set while a GPU's graph is captured."""

    def __init__(
        self,
        inputs: Sequence[nn.Module],
        edges: Sequence[Edge],
        build: Callable[[Edge], nn.Module],
        outputs: Sequence[int],
        *,
        reduces: bool = False,
        parts: int = 1,
    ) -> None:
        super().__init__(edges, build)
        self.inputs = nn.ModuleList(map(isolated, inputs))
        self.outputs, self.reduces, self.parts = list(outputs), reduces, parts
        targets = range(len(inputs), max(edge.target for edge in edges) + 1)
        self.slots = [[slot for slot, edge in enumerate(self.edges) if edge.target == node] for node in targets]
        # An operation without weights, such as a pool, gives the same output on every edge from one node.
        self.keys = [
            (edge.source, edge.operation) if is_repeatable(operation) else slot
            for slot, (edge, operation) in enumerate(zip(self.edges, self.operations, strict=True))
        ]

    def forward(self, state: State, gates: Sequence[Gate]) -> State:
        remember, first = self.memo or _recompute, 2 - len(self.inputs)
        nodes = [remember(("input", i), [state[first + i]], adapt) for i, adapt in enumerate(self.inputs)]
        heads: list[Tensor] = []
        bypass: list[Tensor] = []
        shared: dict[object, Tensor] = {}

        def output(slot: int) -> Tensor:
            key = self.keys[slot]
            y = shared.get(key)
            if y is None:
                y = remember(key, [heads[self.edges[slot].source], *state[2:]], self.operations[slot])
                if key != slot:
                    shared[key] = y
            return y

        def node(slots: list[int], *_: object) -> Tensor:
            if not slots:
                mixed = heads[0] * 0.0
            else:
                mixed = self.mixer(output, slots, gates, self.keys) if self.mixer else mix(output, slots, gates)
            if self.parts == 1:
                return mixed
            rest = reduce(add, (bypass[source] for source in sorted({self.edges[slot].source for slot in slots})))
            return torch.channel_shuffle(torch.cat([mixed, rest], 1), self.parts)

        for slots in self.slots:
            for source in range(len(heads), len(nodes)):
                halves = self.reduces and source < len(self.inputs)
                head, rest = remember(("split", source), [nodes[source], halves], self._split)
                heads.append(head)
                bypass.append(rest)
            nodes.append(remember(("node", len(nodes)), [slots, *nodes, *(gates[slot] for slot in slots)], node))
        kept = [nodes[index] for index in self.outputs]
        return (state[1], torch.cat(kept, 1) if len(kept) > 1 else kept[0], *state[2:])

    def _split(self, x: Tensor, halves: bool) -> tuple[Tensor, Tensor]:
        if self.parts == 1:
            return x, x
        width = x.shape[1] // self.parts
        rest = x[:, width:]
        return x[:, :width], F.max_pool2d(rest, 2, ceil_mode=True) if halves else rest
