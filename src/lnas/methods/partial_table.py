"""Keeping a search inside a table that lacks some cells. Only which rows exist is read here, and never a score."""

import logging
from collections.abc import Iterator
from itertools import groupby, product

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.data.table import Table
from lnas.spaces.base import Block, Node, Space
from lnas.spaces.sizer import Sizer

log = logging.getLogger(__name__)


def eligible_blocks(space: Space, node: Node, limit: int | None = None) -> list[Block]:
    """The ways in which a search may fill a node."""
    eligible = [[edge for edge in rivals if space.eligible(node, edge)] for rivals in node.edges()]
    names = {source: [e.operation for e in edges] for source, edges in zip(node.operations, eligible, strict=True)}
    return node._replace(operations=names).blocks(limit)


def check(table: Table, sizer: Sizer) -> None:
    """Refuse a table with nothing to search."""
    if next(_usable(table, sizer), None) is None:
        reason = "fits the budget" if any(map(sizer.space.has, table)) else "lies in the space as it is set"
        raise InputError(
            f"None of the {len(table):,} cells of {table.path} {reason}. "
            "Change budget, space.operations or the number of nodes to suit the table."
        )


def rows(table: Table, sizer: Sizer) -> list[Architecture] | None:
    """The table's cells that lie in the space and fit the budget, or None if it has every cell of the space."""
    space = sizer.space
    # More blocks than the table has rows cannot all be in it.
    choices = [eligible_blocks(space, node, len(table) + 1) for node in space.nodes]
    if all(space.join(blocks) in table for blocks in product(*choices)):
        return None
    usable = list(_usable(table, sizer))
    log.info(f"The table is partial, so the search stays among {len(usable):,} of its cells.")
    return usable


def prefixes(table: Table, sizer: Sizer, levels: list[list[Block]]) -> dict[tuple[int, ...], Architecture] | None:
    """For a progressive search, the cell to look up for each start of a row, or None if the table lacks no cell.

    A start is given as the index of its block at each level. Where the table lacks the unfinished cell, the row
    with that start which differs least from it stands in. A row starts as its first cell type does.
    """
    space, depths = sizer.space, range(1, len(levels) + 1)
    if all(space.assemble(blocks) in table for depth in depths for blocks in product(*levels[:depth])):
        return None
    indices = [{tuple(sorted(block)): index for index, block in enumerate(level)} for level in levels]
    finished = set(filter(space.has, table))
    starting: dict[tuple[int, ...], list[Architecture]] = {}
    for cell in table:
        found = _blocks(cell)
        blocks = [found.get((node.group, node.target), ()) for node in space.levels()[: len(levels)]]
        if not all(block in index for index, block in zip(indices, blocks, strict=True)):
            continue
        if (cell in finished or space.assemble(blocks) == cell) and sizer.admits(cell):
            path = tuple(index[block] for index, block in zip(indices, blocks, strict=True))
            for depth in depths:
                starting.setdefault(path[:depth], []).append(cell)
    if not starting:
        raise InputError(
            f"A progressive search builds cells of {len(levels)} blocks from space.operations. None of the "
            f"{len(table):,} cells of {table.path} is such a cell{' within the budget' if sizer.budget else ''}. "
            "Change pnas.blocks, space.operations or budget to suit the table."
        )

    def look_up(path: tuple[int, ...]) -> Architecture:
        own = space.assemble([level[index] for level, index in zip(levels, path, strict=False)])
        return own if own in table else min(starting[path], key=lambda cell: len({*cell.edges} - {*own.edges}))

    return {path: look_up(path) for path in starting}


def _blocks(cell: Architecture) -> dict[tuple[str, int], Block]:
    return {node: tuple(edges) for node, edges in groupby(cell.edges, lambda edge: edge[:2])}


def _usable(table: Table, sizer: Sizer) -> Iterator[Architecture]:
    return filter(sizer.admits, filter(sizer.space.has, table))
