"""The reasons to distrust a result, in plain words."""

import re
from collections.abc import Iterator

import networkx as nx
import numpy as np

from lnas.core.architecture import NONE, Architecture
from lnas.core.findings import CandidateFindings, Findings, SupernetFindings
from lnas.core.summary import Summary
from lnas.report.evidence import choices
from lnas.report.text import metric_title, value_text

_WEIGHTLESS = re.compile(r"none|skip_connect|identity|(avg|max)_pool_\dx\d")
MOSTLY_TIED = 0.9


def caveats(summary: Summary, findings: Findings) -> list[str]:
    found = list(_of_cell(summary.architecture)) if summary.architecture else []
    if isinstance(findings, SupernetFindings) and not summary.pretrained:  # There, widths are no rivals.
        found += _of_supernet(findings)
    if isinstance(findings, CandidateFindings):
        found += _of_candidates(findings)
    return [*found, *_of_model(summary)]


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


def _of_supernet(findings: SupernetFindings) -> Iterator[str]:
    edges, epochs = choices(findings), findings.epochs
    if epochs and epochs["trained"] < epochs["planned"]:
        yield "A limit ended the search in epoch {trained} of {planned}, which favours pools.".format(**epochs)
    if not any(findings.alpha):
        yield "There was no signal: α never moved, so the cell is arbitrary. Train the supernet for longer."
    elif findings.shapley_values() and sum(edge.is_open for edge in edges) > MOSTLY_TIED * len(edges):
        yield (
            "The scores are mostly noise: on nearly every edge the winner ties with half its rivals, so other "
            "cells would do as well. More shapley.permutations, or a longer search, may separate them."
        )


def _of_candidates(findings: CandidateFindings) -> Iterator[str]:
    scores = [trial.score for trial in findings.candidates]
    if failed := scores.count(None):
        yield f"{failed} of {len(scores)} candidates diverged and count as failed."
    if len(scores) > 1 and len(set(scores) - {None}) == 1:
        yield "There was no signal: all candidates have the same score, so the cell is arbitrary."
    known = [level.rank_correlation for level in findings.levels if level.rank_correlation is not None]
    if known and np.mean(known) < 0.1:
        yield f"Among the cells that it chose, the surrogate is noise: rank correlation {np.mean(known):.2f}."


def _of_model(summary: Summary) -> Iterator[str]:
    scores = summary.metrics.get("test") or summary.metrics.get("valid", {})
    # A model that was trained to find rare classes may well be less accurate than one that ignores them.
    if summary.task == "single_label" and summary.metric == "accuracy":
        metric, chance, rival = "accuracy", summary.majority, "always naming the most common class"
    elif summary.task == "regression":
        metric, chance, rival = "r2", 0.0, "always giving the mean"
    elif "auc" in scores:
        metric, chance, rival = "auc", 0.5, "guessing"
    else:
        metric, chance, rival = "balanced_accuracy", 1 / len(summary.classes or [""]), "guessing"
    score = scores.get(metric)
    # Among many classes, luck alone lifts a model above that share half of the time.
    if chance is not None and score and score["interval"] and score["interval"][0] <= chance:
        subject = "The" if score["value"] <= chance else f"Within the noise of {score['examples']:,} examples, the"
        scored = f"{value_text(metric, chance, 1)}" + ("" if metric == "accuracy" else f" in {metric_title(metric)}")
        yield f"{subject} model is no better than {rival}, which scores {scored}."
