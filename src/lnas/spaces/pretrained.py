"""A trained network as a search space: its input's size, where it stops, and what each bundle of channels keeps."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from math import sqrt
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field, InstanceOf
from torch import Tensor, nn

from lnas.core.architecture import NONE, Architecture, Edge
from lnas.core.errors import InputError, suggest
from lnas.core.settings import Count, Fraction, settings
from lnas.core.task import Task
from lnas.nn.network import Network
from lnas.nn.pruning.anatomy import Anatomy, Bundle, Stop
from lnas.nn.pruning.cutting import Cut
from lnas.nn.pruning.networks import Block, CutNetwork, Intake, blocks_of
from lnas.nn.pruning.ranking import Ranking
from lnas.nn.pruning.supernet import CutSupernet, Players, masked_blocks
from lnas.nn.pruning.tracing import trace
from lnas.spaces.base import Node, Size, Space
from lnas.spaces.sources import Timm

GROUP, GRID = "layers", 16
"""Sides are multiples of `GRID`, which a ViT's patches divide."""
PHOTO_MEAN, PHOTO_STD = 0.45, 0.226
"""Any images are given the levels of ordinary photos before the model's own normalisation."""
LARGEST_SIDE = 1024
"""A module of the user's gets images at their own size, up to this."""
Sides = tuple[int, int]
Side = Annotated[int, Field(ge=2 * GRID, le=LARGEST_SIDE, multiple_of=GRID)]


@settings
class PretrainedSpace(Space):
    """Node 1 is the input's side and node 2 is where the network stops. Each further node is one bundle's width.

    `network` gives the shapes, and `inherit` fills them with the weights.
    """

    name: ClassVar[str] = "pretrained"
    smallest: ClassVar[Size] = Size(1, 1)
    largest: ClassVar[Size] = Size(1, 1)
    is_sized: ClassVar[bool] = True
    inherits: ClassVar[bool] = True
    retraining_steps: ClassVar[int] = 600
    retraining_epochs: ClassVar[tuple[int, int]] = (2, 30)

    model: str | InstanceOf[nn.Module] = "mobilenetv2_100.ra_in1k"
    """A name of timm's, a `.safetensors` file or its folder, or a trained module of your own."""
    shape: tuple[Count, Count, Count] | None = None
    """Of one image, for a module of your own."""
    sides: tuple[Side, ...] = (32, 48, 64, 96, 128)
    """That the input may be scaled to, as the side of a square of its area."""
    search_side: Side = 64
    """The supernet's, and the screen's where its cuts do not differ in their sides."""
    frozen: Fraction = 0.2
    """The first blocks are not fine-tuned, as far as they are uncut and hold at most this share of the weights."""
    channels: Count = 1
    cells: Count = 1
    operations: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operations or self.custom or self.size != self.largest:
            raise InputError("space=pretrained takes its layers from space.model. Set a budget for the size.")
        if self.is_own == (self.shape is None):
            raise InputError("space.shape is needed for a module of your own, and is for nothing else.")
        if not self.sides:
            raise InputError("space.sides must have at least one side.")

    @property
    def is_own(self) -> bool:
        return isinstance(self.model, nn.Module)

    @cached_property
    def source(self) -> Timm | None:
        return Timm.named(self.model) if isinstance(self.model, str) else None

    @property
    def largest_side(self) -> int | None:
        return LARGEST_SIDE if self.is_own else max(self.sides)

    def fingerprint(self) -> str | None:
        if isinstance(self.model, str):
            return None
        weights = (tensor.float().cpu().numpy().tobytes() for tensor in self.model.state_dict().values())
        return sha256(b"".join(weights)).hexdigest()[:32]

    def keep(self, run: Path) -> None:
        if self.source:
            self.source.keep(run)

    def kept_in(self, run: Path) -> Self:
        space = replace(self)
        if source := Timm.kept_in(run):
            vars(space)["source"] = source
        return space

    def anatomy(self, task: Task | None, side: int, has_weights: bool = False) -> Anatomy:
        """Their bundles and stops are the same, in the same order, for every side."""
        sides = self._sides(task, side)
        if (key := (sides, has_weights and not self.is_own)) not in self._anatomies:
            if self.source:
                network, name, method = self.source.network(*key), self.source.name, "forward_features"
            else:
                assert isinstance(self.model, nn.Module)
                network, name, method = self.model, type(self.model).__name__, "forward"
            example = torch.rand(2, self.shape[0] if self.shape else 3, *sides, generator=torch.Generator())
            anatomy = Anatomy(trace(network, example, name, method), keeps_output=self.is_own)
            if not any(bundle.readers for bundle in anatomy.bundles):
                raise InputError(f"{name} is not supported: it has no channels that can be cut.")
            self._anatomies[key] = anatomy
        return self._anatomies[key]

    @cached_property
    def bundles(self) -> list[Bundle]:
        return self.anatomy(None, self.search_side).bundles

    @cached_property
    def stops(self) -> list[Stop]:
        return self.stops_of(self.anatomy(None, self.search_side))

    def layout(self) -> list[Node]:
        sides = ["own"] if self.is_own else [f"px{side}" for side in sorted(set(self.sides), reverse=True)]
        widths = [[_width_name(width) for width in bundle.widths] for bundle in self.bundles]
        options = [sides, list(map(_stop_name, self.stops)), *widths]
        return [Node(GROUP, index + 1, {index: names}) for index, names in enumerate(options)]

    def encode(self, side: int, stop: int, widths: Sequence[int] | np.ndarray) -> Architecture:
        """`stop` is a place in `stops`, and `widths` follows `bundles`."""
        names = ["own" if self.is_own else f"px{side}", _stop_name(self.stops[stop]), *map(_width_name, widths)]
        return self.join([Edge(GROUP, index + 1, index, name)] for index, name in enumerate(names))

    def decode(self, architecture: Architecture) -> tuple[int, int, np.ndarray]:
        """A bundle that the head reads keeps some width, and one that is not computed counts as whole."""
        side, name, *names = (edge.operation for edge in architecture.edges)
        stop = self.nodes[1].operations[1].index(name)
        widths = np.array([0 if name == NONE else int(name[1:]) for name in names])
        anatomy = self.anatomy(None, self.search_side)
        for at, bundle in enumerate(self.bundles):
            if not widths[at] and bundle is anatomy.carried.get(self.stops[stop].node):
                widths[at] = bundle.widths[-2]
        nodes = Cut(anatomy, self.stops[stop].node, dict(zip(self.bundles, widths, strict=True))).nodes
        computed = set(map(anatomy.carried.get, nodes))
        for at, bundle in enumerate(self.bundles):
            if bundle not in computed and not (bundle.residual and bundle.residual[0] in nodes):
                widths[at] = bundle.units
        return 0 if self.is_own else int(side[2:]), stop, widths

    def canonical(self, architecture: Architecture) -> Architecture:
        return self.encode(*self.decode(architecture))

    def cheapened(self, architectures: Sequence[Architecture]) -> list[Architecture]:
        """For comparing cuts: where they all take one side, the supernet's ranks them as well and sooner."""
        cuts = list(map(self.decode, architectures))
        if len({side for side, _, _ in cuts}) > 1:
            return list(architectures)
        return [self.encode(min(side, self.search_side), stop, widths) for side, stop, widths in cuts]

    def cut(self, architecture: Architecture, task: Task, has_weights: bool = False) -> Cut:
        side, stop, widths = self.decode(architecture)
        anatomy = self.anatomy(task, side, has_weights)
        return Cut(anatomy, self.stops_of(anatomy)[stop].node, dict(zip(anatomy.bundles, widths.tolist(), strict=True)))

    def build(self, architecture: Architecture, task: Task, size: Size, search: bool, auxiliary: bool) -> Network:
        return self._network(architecture, task, None)

    def supernet(self, task: Task) -> CutSupernet:
        return self._supernet(task, None)

    def players(self, anatomy: Anatomy) -> dict[Bundle, Players]:
        """Channels that only a new head reads have none."""
        players = {}
        for index, bundle in enumerate(anatomy.bundles, start=2):
            half, whole = (Edge(GROUP, index + 1, index, _width_name(width)) for width in (bundle.half, bundle.units))
            if bundle.readers:
                players[bundle] = Players(half, whole, bool(bundle.residual))
        return players

    def inherit(self, network: Network, task: Task, images: Sequence[Tensor]) -> None:
        assert isinstance(network, CutNetwork)
        architecture = Architecture.parse(network.blueprint["architecture"]) if network.blueprint else None
        anatomy = self.anatomy(task, self.decode(architecture)[0] if architecture else self.search_side, True)
        key = (anatomy, *(hash(batch.numpy().tobytes()) for batch in images))
        if key not in self._rankings:
            self._rankings[key] = self.ranking(anatomy, map(network.prepare, images))
        ranking = self._rankings[key]
        heir = self._network(architecture, task, ranking) if architecture else self._supernet(task, ranking).network
        network.load_state_dict(heir.state_dict())

    def ranking(self, anatomy: Anatomy, images: Iterable[Tensor]) -> Ranking:
        return Ranking(anatomy, images, adapts=not self.is_own)

    def check_task(self, task: Task) -> None:
        """Also reads the weights, so that a fault in them stops the run before it starts."""
        if self.source and task.shape[0] not in (1, 3):
            raise InputError(f"{self.source.name} takes colour or grey images, and these have {task.shape[0]} bands.")
        anatomy, wanted = self.anatomy(task, self.search_side, has_weights=True), (len(task.classes),)
        if self.is_own and (found := (self.shape, anatomy.output.meta["shape"][1:])) != (task.shape, wanted):
            raise InputError(
                f"The module takes images shaped {found[0]} and gives outputs shaped {found[1]}. The data has "
                f"{task.shape} and {wanted}."
            )

    def _network(self, architecture: Architecture, task: Task, ranking: Ranking | None) -> CutNetwork:
        cut = self.cut(architecture, task, has_weights=ranking is not None)
        blocks = blocks_of(cut, ranking)
        intake = self._intake(task, self.decode(architecture)[0])
        return CutNetwork(task, cut, blocks, intake, self._frozen_blocks(cut, blocks))

    def _supernet(self, task: Task, ranking: Ranking | None) -> CutSupernet:
        anatomy = self.anatomy(task, self.search_side, has_weights=ranking is not None)
        cut, players = Cut(anatomy, anatomy.output, {}), self.players(anatomy)
        lost = {
            own.whole._replace(operation=_width_name(width)): float(ranking.lost(bundle)[width])
            for bundle, own in players.items()
            for width in bundle.widths
            if ranking
        }
        network = CutNetwork(task, cut, masked_blocks(cut, players, ranking), self._intake(task, self.search_side))
        return CutSupernet(self.candidates, network, list(players.values()), lost)

    def _frozen_blocks(self, cut: Cut, blocks: Sequence[Block]) -> int:
        """The first blocks cost most of a step, for they have most pixels, and they gain least from it."""
        weights = np.cumsum([sum(each.numel() for each in block.parameters()) for block in blocks])
        whole = dict(cut.anatomy.traced.named_parameters())
        for count, block in enumerate(blocks):
            is_cut = any(each.shape != whole[name].shape for name, each in block.body.named_parameters())
            if is_cut or weights[count] > self.frozen * weights[-1]:
                # A stem of a few pixels' work would not repay being run apart.
                return count if count > 2 else 0
        return 0

    def _intake(self, task: Task, side: int) -> Intake | None:
        if not self.source:
            return None
        levels = list(zip(self.source.mean, self.source.std, strict=True))
        scale, shift = zip(*((PHOTO_STD / std, (PHOTO_MEAN - mean) / std) for mean, std in levels), strict=True)
        return Intake(self._sides(task, side), scale, shift)

    def _sides(self, task: Task | None, side: int) -> Sides:
        if self.shape:
            return self.shape[1:]
        stretch = sqrt(task.shape[1] / task.shape[2]) if task else 1
        return GRID * max(2, round(side * stretch / GRID)), GRID * max(2, round(side / stretch / GRID))

    def stops_of(self, anatomy: Anatomy) -> list[Stop]:
        return [Stop(anatomy.output, "output", False)] if self.is_own else anatomy.stops()

    def _check_name(self, name: str, where: str) -> None:
        """Each node has its own choices."""

    def check_nodes(self, group: str, blocks: list[list[Edge]]) -> None:
        super().check_nodes(group, blocks)
        for node, (edge,) in zip(self.nodes, blocks, strict=True):
            if edge.operation not in (known := node.operations[edge.source]):
                raise InputError(
                    f"Node {node.target} cannot be {edge.operation} in this model. {suggest(edge.operation, known)} "
                    "Set space.model and space.sides as they were in the architecture's run."
                )

    @cached_property
    def _anatomies(self) -> dict[tuple[Sides, bool], Anatomy]:
        return {}

    @cached_property
    def _rankings(self) -> dict[Any, Ranking]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Another process traces for itself."""
        traced = ("_anatomies", "_rankings", "bundles", "stops")
        return {name: value for name, value in vars(self).items() if name not in traced}


def _width_name(width: int) -> str:
    return f"c{width}" if width else NONE


def _stop_name(stop: Stop) -> str:
    return ("inside_" if stop.is_inside else "after_") + re.sub(r"\W", "_", stop.block.lower())
