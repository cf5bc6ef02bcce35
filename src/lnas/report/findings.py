"""The reasons to distrust a result, in plain words."""

import re
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

from lnas.core.architecture import NONE, Architecture
from lnas.report.evidence import choices

_WEIGHTLESS = re.compile(r"none|skip_connect|identity|(avg|max)_pool_\dx\d")
MOSTLY_TIED = 0.9


def findings(result: dict[str, Any], found: dict[str, Any]) -> list[str]:
    return [*_of_cell(Architecture.parse(result["architecture"])), *_of_search(found), *_of_model(result)]


def _of_cell(architecture: Architecture) -> Iterator[str]:
    if "layers" in architecture.groups:  # In a chain, `none` drops a layer and cuts nothing.
        return
    for group in architecture.groups:
        edges = [edge for edge in architecture.edges if edge.group == group]
        graph = nx.DiGraph([(edge.source, edge.target) for edge in edges if edge.operation != NONE])
        inputs = {edge.source for edge in edges} - {edge.target for edge in edges}
        fed = inputs.union(*(nx.descendants(graph, node) for node in inputs if node in graph))
        name = "cell" if group == "cell" else f"{group} cell"
        if edges[-1].target not in fed:
            yield f"The {name} is degenerate: its last node is disconnected from its input."
        # A reduction cell of pools alone is usual: DARTS's own is one.
        elif group != "reduce" and all(_WEIGHTLESS.fullmatch(edge.operation) for edge in edges):
            yield f"The {name} is degenerate: it has only skips and pools, and nothing to learn."


def _of_search(found: dict[str, Any]) -> Iterator[str]:
    if "alpha" in found:
        edges = choices(found)
        if not any(found["alpha"]):
            yield "There was no signal: α never moved, so the cell is arbitrary. Train the supernet for longer."
        elif "values" in found["updates"][0] and sum(bool(edge.ties) for edge in edges) > MOSTLY_TIED * len(edges):
            yield (
                "The scores are mostly noise: on nearly every edge the winner ties with a rival, so other cells would "
                "do as well. More shapley.permutations, or a longer search, may separate them."
            )
    if rows := found.get("candidates"):
        if failed := sum(row["score"] is None for row in rows):
            yield f"{failed} of {len(rows)} candidates diverged and count as failed."
        if len(rows) > 1 and len({row["score"] for row in rows} - {None}) == 1:
            yield "There was no signal: all candidates have the same score, so the cell is arbitrary."
    known = [level["rank_correlation"] for level in found.get("levels", []) if level["rank_correlation"] is not None]
    if known and np.mean(known) < 0.1:
        yield f"Among the cells that it chose, the surrogate is noise: rank correlation {np.mean(known):.2f}."


def _of_model(result: dict[str, Any]) -> Iterator[str]:
    if result.get("confusion"):
        counts = np.sum(result["confusion"], 1)
        if result["test"] <= (share := counts.max() / counts.sum()):
            yield f"The model is no better than always naming the most common class, which scores {share:.1%}."
