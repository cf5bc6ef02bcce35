"""The reasons to distrust a result, in plain words."""

import re
from collections.abc import Iterator
from typing import Any

import networkx as nx
import numpy as np

from lnas.core.architecture import NONE, Architecture
from lnas.core.statistics import score_interval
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
        edges, epochs = choices(found), found.get("epochs")
        has_values = any("values" in update for update in found["updates"])
        if epochs and epochs["trained"] < epochs["planned"]:
            yield "A limit ended the search in epoch {trained} of {planned}, which favours pools.".format(**epochs)
        if not any(found["alpha"]):
            yield "There was no signal: α never moved, so the cell is arbitrary. Train the supernet for longer."
        elif has_values and sum(edge.is_open for edge in edges) > MOSTLY_TIED * len(edges):
            yield (
                "The scores are mostly noise: on nearly every edge the winner ties with half its rivals, so other "
                "cells would do as well. More shapley.permutations, or a longer search, may separate them."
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
    split = "valid" if result.get("test") is None else "test"
    share, score, examples = result.get("majority"), result.get(split), result.get(f"{split}_examples")
    if share is None and result.get("confusion"):
        share = np.sum(result["confusion"], 1).max() / np.sum(result["confusion"])
    if share is None or score is None or not examples:
        return
    # Among many classes, luck alone lifts a model above that share half of the time.
    if score_interval(score, examples)[0] <= share:
        doubt = "" if score <= share else f"Within the noise of {examples:,} examples, "
        claim = f"{doubt}the model is no better than always naming the most common class, which scores {share:.1%}."
        yield claim[0].upper() + claim[1:]
