"""What every search space shares. A space lists its nodes and builds networks; the rest follows from those."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from itertools import combinations, combinations_with_replacement, groupby, islice, product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.errors import InputError, suggest
from lnas.core.settings import Count, settings
from lnas.core.targets import calls_nothing, describe, instantiate, keywords, locate
from lnas.core.task import Modality, Task
from lnas.nn.network import Network
from lnas.nn.operations import OPERATIONS
from lnas.nn.supernet import Supernet

MOST_CELLS = 1000
Block = tuple[Edge, ...]
"""The incoming edges of one node."""


class Size(NamedTuple):
    channels: int
    cells: int


class Node(NamedTuple):
    """A node's choices: one operation from each source, or else `keep` edges in all."""

    group: str
    target: int
    operations: Mapping[int, Sequence[str]]
    """By source."""
    keep: int | None = None
    repeats: bool = False
    """Whether two of the kept edges may have one source."""

    def edges(self) -> list[list[Edge]]:
        return [[Edge(self.group, self.target, s, name) for name in names] for s, names in self.operations.items()]

    def blocks(self, limit: int | None = None) -> list[Block]:
        """Every way to fill this node, ignoring the order of its edges."""
        edges = self.edges()
        if self.repeats:
            ordered = sorted(edge for rivals in edges for edge in rivals)
            return list(islice(combinations_with_replacement(ordered, self.keep or 1), limit))
        sources = combinations(edges, self.keep or len(edges))
        return list(islice((block for chosen in sources for block in product(*chosen)), limit))

    def allows(self, block: Sequence[Edge]) -> bool:
        sources = {edge.source for edge in block}
        return len(block) == (self.keep or len(self.operations)) and (self.repeats or len(sources) == len(block))


@settings
class Space:
    """`channels` and `cells` size the networks of the search. `custom` adds operations, as name: factory."""

    name: ClassVar[str]
    modality: ClassVar[Modality] = "images"
    table: ClassVar[Mapping[str, Callable[..., nn.Module]]] = OPERATIONS
    grows: ClassVar[bool] = False
    """Whether a cell may lack its last nodes. If not, a progressive search gives them their first choice for now."""
    smallest: ClassVar[Size] = Size(4, 3)
    largest: ClassVar[Size]
    """The size that the literature deploys, which a size chosen for the user does not exceed."""
    is_sized: ClassVar[bool] = False
    """Whether an architecture says its own widths and depth."""
    inherits: ClassVar[bool] = False
    """Whether its networks are cuts of a trained one."""
    retraining_steps: ClassVar[int] = 1200
    retraining_epochs: ClassVar[tuple[int, int]] = (20, 300)
    """What `retrain.epochs=auto` aims for, and its limits."""

    channels: Count
    cells: Count
    operations: tuple[str, ...]
    custom: dict[str, Callable[..., nn.Module]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if missing := [name for name in ("name", "largest") if not hasattr(self, name)]:
            raise InputError(f"The space {type(self).__name__} needs the class attribute `{missing[0]}`.")
        for name in self.operations:
            self._check_name(name, "space.operations")
        if len(set(self.operations)) < len(self.operations) or not set(self.choices) - {NONE}:
            raise InputError("space.operations must name each operation once, and at least one besides none.")
        if odd := [name for name in self.custom if not (name.isidentifier() and name == name.lower())]:
            raise InputError(f"space.custom: write {odd[0]!r} in lower-case letters, digits and underscores.")
        self.check_size(self.size, "space")

    def layout(self) -> list[Node]:
        """The nodes, each after those that it may read."""
        raise NotImplementedError

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        """`search` asks for a supernet's form. A space that places no `auxiliary` head gets the usual one."""
        raise NotImplementedError

    def network(self, architecture: Architecture, task: Task, size: Size, auxiliary: bool = False) -> Network:
        network = self.build(architecture, task, size, search=False, auxiliary=auxiliary)
        if auxiliary and network.auxiliary is None and self.modality == "images":
            network.add_auxiliary(task)
        network.blueprint = {"space": describe(self), "architecture": str(architecture), "auxiliary": auxiliary}
        network.blueprint |= size._asdict()
        return network

    def supernet(self, task: Task) -> Supernet:
        return Supernet(self.candidates, self.build(self.candidates, task, self.size, search=True, auxiliary=False))

    def inherit(self, network: Network, task: Task, images: Sequence[Tensor]) -> None:
        """Give one of its networks the weights that it starts from, if the space `inherits`."""
        raise NotImplementedError

    def check_task(self, task: Task) -> None:
        """Refuse data that its weights cannot take, if the space `inherits`."""

    def fingerprint(self) -> str | None:
        """Of whatever it holds that its settings do not show."""
        return None

    def keep(self, run: Path) -> None:
        """Store in a run's folder whatever the space has fetched."""

    def kept_in(self, run: Path) -> Self:
        """The space as `keep` left it there."""
        return self

    @property
    def largest_side(self) -> int | None:
        """Of images whose size the user has not set, if the space wants another than the usual."""
        return None

    def operation(self, name: str, *arguments: Any) -> nn.Module:
        return (self.custom.get(name) or self.table[name])(*arguments)

    @property
    def size(self) -> Size:
        return Size(self.channels, self.cells)

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.operations, *self.custom]))

    @cached_property
    def nodes(self) -> list[Node]:
        return self.layout()

    @cached_property
    def candidates(self) -> Architecture:
        return self.join(rivals for node in self.nodes for rivals in node.edges())

    @property
    def player_edges(self) -> list[Edge]:
        """The candidates that a supernet computes."""
        return [edge for edge in self.candidates.edges if edge.operation != NONE]

    def join(self, blocks: Iterable[Iterable[Edge]]) -> Architecture:
        return Architecture(self.name, tuple(edge for block in blocks for edge in block))

    def eligible(self, node: Node, edge: Edge) -> bool:
        """A node that keeps its strongest edges never keeps a zero operation, as in DARTS."""
        return node.keep is None or edge.operation != NONE

    def derive(self, alpha: Sequence[float] | np.ndarray) -> Architecture:
        """The argmax on each edge, and of those each node's strongest. `alpha` follows `candidates.edges`."""
        score = dict(zip(self.candidates.edges, alpha, strict=True)).__getitem__
        blocks = []
        for node in self.nodes:
            best = [max((e for e in rivals if self.eligible(node, e)), key=score) for rivals in node.edges()]
            blocks.append(sorted(best, key=score, reverse=True)[: node.keep])
        return self.join(blocks)

    def sample(self, rng: np.random.Generator) -> Architecture:
        blocks = []
        for node in self.nodes:
            edges = [[e for e in rivals if self.eligible(node, e)] for rivals in node.edges()]
            sources = rng.choice(len(edges), node.keep or len(edges), replace=node.repeats)
            blocks.append([edges[source][rng.integers(len(edges[source]))] for source in sources])
        return self.join(blocks)

    def mutate(self, architecture: Architecture, rng: np.random.Generator) -> Architecture:
        """Change one edge's operation or its source."""
        edges = list(architecture.edges)
        for index in rng.permutation(len(edges)):
            if moves := self._moves(edges, index):
                edges[index] = moves[rng.integers(len(moves))]
                break
        return self.join([edges])

    def neighbours(self, architecture: Architecture) -> list[Architecture]:
        """All that one mutation can give."""
        edges = architecture.edges
        return [
            self.join([edges[:index], [new], edges[index + 1 :]])
            for index in range(len(edges))
            for new in self._moves(edges, index)
        ]

    def weight(self, architecture: Architecture, alpha: Sequence[float] | np.ndarray) -> float:
        """The total α of its edges."""
        return float(sum(alpha[self._places[edge]] for edge in architecture.edges))

    def canonical(self, architecture: Architecture) -> Architecture:
        """One representative for all the architectures that are the same network."""
        return architecture

    def levels(self) -> list[Node]:
        """The nodes that a progressive search fills in turn."""
        return [node for node in self.nodes if node.group == self.nodes[0].group]

    def assemble(self, blocks: Sequence[Block]) -> Architecture:
        """The architecture with only the first levels chosen. As in PNAS, every cell type gets the same blocks."""
        groups = dict.fromkeys(node.group for node in self.nodes)
        if not self.grows:
            blocks = [*blocks, *(node.blocks(1)[0] for node in self.levels()[len(blocks) :])]
        return self.join([Edge(group, *edge[1:]) for block in blocks for edge in block] for group in groups)

    def has(self, architecture: Architecture) -> bool:
        """Whether a search could return it."""
        if architecture.space != self.name or not all(edge in self._places for edge in architecture.edges):
            return False
        blocks = {node: list(edges) for node, edges in groupby(architecture.edges, lambda edge: edge[:2])}
        chosen = [(node, blocks.get((node.group, node.target), [])) for node in self.nodes]
        return all(node.allows(block) and all(self.eligible(node, e) for e in block) for node, block in chosen)

    def cheapened(self, architectures: Sequence[Architecture]) -> list[Architecture]:
        """What a screen trains in their place."""
        return list(architectures)

    def check(self, architecture: Architecture) -> None:
        """Refuse an architecture that this space cannot build."""
        if architecture.space != self.name:
            raise InputError(f"The architecture belongs to space={architecture.space}, not space={self.name}.")
        if architecture.groups != self.candidates.groups:
            raise InputError(f"A {self.name} architecture has the cell types {', '.join(self.candidates.groups)}.")
        for edge in architecture.edges:
            self._check_name(edge.operation, "architecture")
        for group, edges in groupby(architecture.edges, lambda edge: edge.group):
            self.check_nodes(group, [list(block) for _, block in groupby(edges, lambda edge: edge.target)])

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        nodes = [node for node in self.nodes if node.group == group]
        if len(blocks) != len(nodes):
            raise InputError(f"A {self.name} architecture has {len(nodes)} nodes, not {len(blocks)}.")
        for node, block in zip(nodes, blocks, strict=True):
            known = all(e.target == node.target and e.source in node.operations for e in block)
            if not (known and node.allows(block)):
                raise InputError(f"Node {node.target} must read the nodes {list(node.operations)}, once each.")

    def check_size(self, size: Size, section: str) -> None:
        for name, value, least in zip(Size._fields, size, self.smallest, strict=True):
            if value < least:
                raise InputError(f"{section}.{name}={value} is too small: space={self.name} needs at least {least}.")
        if size.cells > MOST_CELLS:
            raise InputError(f"{section}.cells={size.cells} is too many: the limit is {MOST_CELLS:,}.")

    @cached_property
    def _nodes(self) -> dict[tuple[str, int], Node]:
        return {(node.group, node.target): node for node in self.nodes}

    @cached_property
    def _places(self) -> dict[Edge, int]:
        return {edge: place for place, edge in enumerate(self.candidates.edges)}

    def _moves(self, edges: Sequence[Edge], index: int) -> list[Edge]:
        old, node = edges[index], self._nodes[edges[index][:2]]
        others = [e for i, e in enumerate(edges) if i != index and e[:2] == old[:2]]
        return [
            new
            for rivals in node.edges()
            for new in rivals
            if (new.source == old.source) != (new.operation == old.operation)
            and self.eligible(node, new)
            and node.allows([*others, new])
        ]

    def _check_name(self, name: str, where: str) -> None:
        known = [NONE, *self.table, *self.custom]
        if name not in known:
            raise InputError(f"{where}: space={self.name} has no operation {name!r}. {suggest(name, known)}")


def described_space(description: Mapping[str, Any]) -> Space:
    """From a checkpoint, which must not be able to run anything but a space."""
    kind = locate(description)
    if not (isinstance(kind, type) and issubclass(kind, Space) and calls_nothing(keywords(description))):
        raise InputError("The checkpoint's space cannot be rebuilt safely. Pass `network` or `space` yourself.")
    return kind(**instantiate(keywords(description)))


def described_network(blueprint: Mapping[str, Any], task: Task) -> Network:
    architecture, size = Architecture.parse(blueprint["architecture"]), Size(blueprint["channels"], blueprint["cells"])
    return described_space(blueprint["space"]).network(architecture, task, size, blueprint["auxiliary"])
