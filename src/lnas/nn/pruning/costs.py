"""The work of any cut of one network, without building it."""

from collections.abc import Sequence
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np
from torch import fx, nn

from lnas.nn.cost import Work
from lnas.nn.pruning.anatomy import Anatomy, Bundle, ancestors
from lnas.nn.pruning.tracing import Attend


class Ledger:
    """A row for each layer: its work when whole, and the bundles whose kept shares multiply that."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy, self.units = anatomy, np.array([bundle.units for bundle in anatomy.bundles])
        self._places: dict[Bundle | None, int] = {None: -1} | {own: at for at, own in enumerate(anatomy.bundles)}
        rows, counted = list[tuple[Any, ...]](), set[Any]()
        for node in anatomy.nodes:
            module, read, written = anatomy.module(node), anatomy.read_by(node), anatomy.written_by(node)
            written = anatomy.carried.get(node) if isinstance(module, Attend) else written
            weights = list(module.parameters()) if module else []
            if node.op == "get_attr" and isinstance(
                weight := attrgetter(str(node.target))(anatomy.traced), nn.Parameter
            ):
                weights = [weight]
            weights = [] if node.target in counted else weights
            # A layer that is called in several blocks is copied into each.
            counted = set() if node in anatomy.ends else counted | {node.target}
            matrices, vectors = (sum(each.numel() for each in weights if (each.dim() > 1) == kind) for kind in (1, 0))
            macs, is_depthwise = node.meta["macs"], getattr(module, "groups", 1) > 1
            elements = prod(node.meta["shape"][1:]) if macs else 0  # The other layers are merged into these.
            rows += [
                (node, read, written, Work(matrices, macs, macs * (not is_depthwise), macs * is_depthwise)),
                (node, None, written, Work(vectors, elements=elements)),
                (node, None, None, Work(operators=bool(macs))),
            ]
        rows = [row for row in rows if any(row[3])]
        self._nodes = [row[0] for row in rows]
        self._read, self._written = (np.array([self._places[row[side]] for row in rows]) for side in (1, 2))
        self._works = np.array([row[3] for row in rows], float)
        self._needed: dict[tuple[fx.Node, bytes], np.ndarray] = {}

    def work(self, last: fx.Node, widths: Sequence[int] | np.ndarray, outputs: int) -> np.ndarray:
        """With a new linear head of `outputs`. `widths` follows `anatomy.bundles`."""
        shares = np.append(widths / self.units, 1.0)
        factors = shares[self._read] * shares[self._written] * self._rows_of(last, shares[:-1] == 0)
        features = last.meta["shape"][self.anatomy.axis(last)] * shares[self._places[self.anatomy.carried.get(last)]]
        head = outputs * np.array(Work(features + 1, features, features))
        return np.asarray(np.rint(factors @ self._works + head + Work(calls=1)))

    def _rows_of(self, last: fx.Node, is_gone: np.ndarray) -> np.ndarray:
        if (key := (last, is_gone.tobytes())) not in self._needed:
            gone = [bundle.residual for bundle, flag in zip(self.anatomy.bundles, is_gone, strict=True) if flag]
            needed = ancestors(last, dict(filter(None, gone)))
            self._needed[key] = np.array([node in needed for node in self._nodes])
        return self._needed[key]
