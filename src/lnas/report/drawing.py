"""A cell as a picture. Nodes stand in a row in their order, and each edge arcs over them or under."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from matplotlib.path import Path

from lnas.core.architecture import NONE, Architecture, Edge

ROW = 6
"""A long chain wraps after this many layers."""


def colours(operations: list[str]) -> dict[str, str]:
    return {name: "0.82" if name == NONE else f"C{index % 10}" for index, name in enumerate(sorted(set(operations)))}


def cells(architecture: Architecture, palette: dict[str, str]) -> Figure:
    panels = []
    for group in architecture.groups:
        edges = [edge for edge in architecture.edges if edge.group == group]
        step = ROW if len(edges) > ROW and all(edge.target == edge.source + 1 for edge in edges) else len(edges)
        inputs = {edge.source for edge in edges} - {edge.target for edge in edges}
        panels += [
            (group if start == 0 else "", edges[start : start + step], inputs) for start in range(0, len(edges), step)
        ]
    lanes = [_lanes([edge for edge in edges if edge.operation != NONE]) for _, edges, _ in panels]
    spans = [(min([0, *lane.values()]) - 1, max([0, *lane.values()]) + 1) for lane in lanes]
    heights = [0.3 * (top - bottom) + 0.3 for bottom, top in spans]
    width = max(edges[-1].target - min(edge.source for edge in edges) for _, edges, _ in panels)
    figure = Figure((max(4, 1.55 * width + 0.6), sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, edges, inputs), lane, span in zip(grid, panels, lanes, spans, strict=True):
        nodes = range(min(edge.source for edge in edges), edges[-1].target + 1)
        for node in nodes:
            box = {"boxstyle": "circle", "facecolor": "#e8e8e8" if node in inputs else "#cfe3f5", "edgecolor": "0.3"}
            axes.text(node, 0, str(node), ha="center", va="center", bbox=box, zorder=3)
        for (_, edge), height in lane.items():
            _arc(axes, edge, height, palette[edge.operation])
        axes.set(xlim=(nodes[0] - 0.2, nodes[0] + width + 0.2), ylim=span)
        axes.set_title(title, loc="left")
        axes.axis("off")
    return figure


def _lanes(edges: list[Edge]) -> dict[tuple[int, Edge], int]:
    """Short edges go first, each to the nearest free lane. Lane 0 runs through the nodes, so only neighbours use it."""
    lanes: dict[tuple[int, Edge], int] = {}
    for number, edge in sorted(enumerate(edges), key=lambda item: item[1].target - item[1].source):
        taken = {
            lane for (_, other), lane in lanes.items() if other.source < edge.target and edge.source < other.target
        }
        order = (sign * height for height in range(edge.target - edge.source > 1, len(edges) + 1) for sign in (1, -1))
        lanes[number, edge] = next(lane for lane in order if lane not in taken)
    return lanes


def _arc(axes: Axes, edge: Edge, height: int, colour: str) -> None:
    start, end = edge.source, edge.target
    points = [(start, 0), (start + 0.1, height), (start + 0.4, height), (end - 0.4, height), (end - 0.15, height)]
    tip = (end - 0.1, 0) if height == 0 else (end - 0.05, 0.4 if height > 0 else -0.4)
    path = Path([*points, tip], [Path.MOVETO, Path.CURVE3, Path.CURVE3, Path.LINETO, Path.CURVE3, Path.CURVE3])
    axes.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=11, color=colour, linewidth=1.4))
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.text(
        (start + end - 0.06) / 2, height, edge.operation, ha="center", va="center", size=8, color=colour, bbox=box
    )
