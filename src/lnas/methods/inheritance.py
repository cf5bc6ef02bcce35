"""What a run says of the pretrained network that it has cut."""

import math

from lnas.core.architecture import Architecture
from lnas.core.findings import Findings, SupernetFindings
from lnas.core.summary import HALVES, Inheritance, Part
from lnas.core.task import Task
from lnas.spaces.pretrained import PretrainedSpace


def inheritance(space: PretrainedSpace, task: Task, architecture: Architecture, findings: Findings) -> Inheritance:
    cut, stop = space.cut(architecture, task), space.stops[space.decode(architecture)[1]]
    computed = set(map(cut.anatomy.carried.get, cut.nodes))
    estimate = findings.shapley_values() if isinstance(findings, SupernetFindings) else None
    players, parts = space.players(cut.anatomy), []
    for bundle, width in cut.widths.items():
        worth = {}
        if estimate and bundle in players:
            half, whole, is_branch = players[bundle]
            for name, edge in zip(HALVES, (whole, half) if is_branch else (whole,), strict=False):
                value, stderr = (float(column[space.candidates.edges.index(edge)]) for column in estimate)
                worth[name] = value, stderr if math.isfinite(stderr) else None
        parts.append(Part(name=bundle.name, units=bundle.units, kept=width * (bundle in computed), worth=worth))
    source = space.source
    return Inheritance(
        model=source.name if source else type(space.model).__name__,
        source=source.source if source else "your own module",
        licence=source.licence if source else None,
        sides=cut.anatomy.nodes[0].meta["shape"][2:],
        stop="at the output" if stop.block == "output" else f"{'inside' if stop.is_inside else 'after'} {stop.block}",
        parts=parts,
    )
