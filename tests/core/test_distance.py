import math
import random

import networkx as nx
import numpy as np
import pytest

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance, distance_matrix
from lnas.core.errors import InputError
from lnas.core.graph import describe, to_graph

OPERATIONS = ["none", "skip_connect", "nor_conv_1x1", "nor_conv_3x3", "avg_pool_3x3"]
LINKS = [(target, source) for target in range(1, 4) for source in range(target)]
UNITS = {"channels": 512, "kernel": 7, "stride": 2, "padding": 3, "dilation": 2, "expansion": 6, "depth": 10}
FORMS = pytest.mark.parametrize("landmarks", ["all", "hubs"])


def cell(operations):
    return Architecture("nb201", tuple(Edge("cell", *link, op) for link, op in zip(LINKS, operations, strict=True)))


def random_graph(rng, size):
    graph = nx.gnp_random_graph(size, 0.3, seed=rng, directed=True)
    for node in graph:
        graph.nodes[node]["type"] = rng.choice(["conv", "pool", "sum"])
        if graph.nodes[node]["type"] != "sum":
            graph.nodes[node].update(kernel=rng.choice([1, 3, 5]), channels=rng.choice([16, 64]))
    return graph


def hubs(graph):
    """None where a tie in degree leaves them open."""
    ranked, p = sorted(graph, key=graph.degree, reverse=True), int(math.log2(len(graph)))
    return ranked[:p] if graph.degree(ranked[p - 1]) > graph.degree(ranked[p]) else None


def algorithm_1(g1, g2, landmarks, gamma=0.5, gamma_in=0.1, gamma_out=0.1, gamma_f=1.0, hops=2):
    def node(graph, v):
        d_in, d_out = np.zeros(30), np.zeros(30)
        for k in range(1, hops + 1):
            for u in {*nx.ego_graph(graph, v, k), *nx.ego_graph(graph.reverse(copy=False), v, k)}:
                d_in[graph.in_degree(u)] += gamma ** (k - 1)
                d_out[graph.out_degree(u)] += gamma ** (k - 1)
        f = graph.nodes[v]
        numbers = np.array([np.log1p(f.get(name, 0)) / np.log1p(unit) for name, unit in UNITS.items()])
        return d_in, d_out, [f.get(name) for name in ("type", "operation", "cell")], numbers

    def s(u, v):
        norms = np.linalg.norm(u[3]) * np.linalg.norm(v[3])
        cosine = 1 - u[3] @ v[3] / norms if norms else float(u[3].any() or v[3].any())
        d_f = np.mean([x != y for x, y in zip(u[2], v[2], strict=True)]) + cosine
        return np.exp(-gamma_in * sum((u[0] - v[0]) ** 2) - gamma_out * sum((u[1] - v[1]) ** 2) - gamma_f * d_f)

    v1, v2 = ([node(g, v) for v in g] for g in (g1, g2))
    marks = v1 + v2 if landmarks == "all" else [node(g, v) for g in (g1, g2) for v in hubs(g)]
    u, sigma, _ = np.linalg.svd(np.linalg.pinv([[s(a, b) for b in marks] for a in marks], 1e-12))
    f1, f2 = (np.array([[s(a, b) for b in marks] for a in nodes]) @ u * np.sqrt(sigma) for nodes in (v1, v2))
    d = np.linalg.norm(f1[:, None] - f2[None], axis=2)
    return d.min(1).mean() + d.min(0).mean()


@FORMS
@pytest.mark.parametrize("settings", [{}, {"gamma": 0.3, "gamma_in": 0.02, "gamma_out": 0.05, "gamma_f": 2, "hops": 3}])
def test_matches_the_equations(landmarks, settings):
    rng = random.Random(0)
    graphs = [graph for graph in (random_graph(rng, rng.randint(4, 9)) for _ in range(30)) if hubs(graph)]
    for a, b in zip(graphs[:4], graphs[4:8], strict=True):
        expected = algorithm_1(a, b, landmarks, **settings)
        assert distance(a, b, landmarks=landmarks, **settings) == pytest.approx(expected, abs=1e-5)


def test_a_matrix_of_mixed_sizes_matches_the_equations():
    cells = [Architecture.parse("pnasnet5"), cell(OPERATIONS[:3] * 2), Architecture.parse("mine: a 1=x(0) 2=y(1)")]
    expected = [[algorithm_1(to_graph(a), to_graph(b), "all") for b in cells] for a in cells]
    assert distance_matrix(cells, Diversity()) == pytest.approx(np.array(expected), abs=1e-5)


@FORMS
def test_is_symmetric_zero_on_itself_and_blind_to_node_order(landmarks):
    rng = random.Random(1)
    for _ in range(10):
        a, b = random_graph(rng, 8), random_graph(rng, 11)
        shuffled = nx.DiGraph()
        shuffled.add_nodes_from((f"n{v}", a.nodes[v]) for v in rng.sample(list(a), len(a)))
        shuffled.add_edges_from((f"n{u}", f"n{v}") for u, v in a.edges)
        apart = distance(a, b, landmarks=landmarks)
        assert apart == distance(b, a, landmarks=landmarks) > 0
        assert distance(shuffled, b, landmarks=landmarks) == pytest.approx(apart)
        assert distance(a, shuffled, landmarks=landmarks) == 0


def test_sees_one_changed_operation():
    rng = random.Random(2)
    for _ in range(100):
        before = rng.choices(OPERATIONS, k=6)
        after, place = before.copy(), rng.randrange(6)
        after[place] = rng.choice([op for op in OPERATIONS if op != before[place]])
        assert distance(cell(before), cell(after)) > 0.05


def test_hubs_hardly_see_operations():
    convolutions, pools = cell(["nor_conv_3x3"] * 6), cell(["avg_pool_3x3"] * 6)
    assert distance(convolutions, pools, landmarks="hubs") < 0.1 < 1 < distance(convolutions, pools)


def test_sees_cell_types_concatenations_and_the_middle_of_a_chain():
    darts = Architecture.parse("darts_v2")
    other = {"normal": "reduce", "reduce": "normal"}
    assert distance(darts, Architecture("darts", tuple(e._replace(group=other[e.group]) for e in darts.edges))) > 0
    assert distance(darts, Architecture("darts", darts.edges, (("normal", 2),))) > 0
    a, b = (
        Architecture("chain", tuple(Edge("net", t, t - 1, "y" if t in odd else "x") for t in range(1, 22)))
        for odd in ({8}, {8, 12})
    )
    assert distance(a, b) > 0


def test_the_graph_of_a_block():
    graph = to_graph(Architecture.parse("pnas: cell 2=identity(1)+identity(1)"))
    arcs = sorted((graph.nodes[u]["operation"], graph.nodes[v]["operation"]) for u, v in graph.edges)
    assert arcs == [("identity", "sum")] * 2 + [("input_1", "identity")] * 2 + [("sum", "concat")]
    assert len(graph) == 6


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dil_conv_5x5", {"type": "conv", "kernel": 5, "dilation": 2, "padding": 4}),
        ("conv_1x7_7x1", {"type": "conv", "kernel": 7}),
        ("mbconv6_3x3", {"type": "conv", "kernel": 3, "expansion": 6}),
        ("skip_connect", {"type": "identity"}),
        ("gat", {"type": "gat"}),
    ],
)
def test_attributes_come_from_the_name(name, expected):
    assert describe(name).items() >= expected.items()


def test_bad_input_is_named():
    good, negative = Architecture.parse("pnasnet5"), nx.DiGraph()
    negative.add_node("a", type="conv", kernel=-1)
    for other, settings, message in [
        ("pnasnet5", {}, "Architecture.parse"),
        (nx.Graph([(0, 1)]), {}, "DiGraph"),
        (nx.DiGraph(), {}, "without nodes"),
        (nx.DiGraph([(0, 1)]), {}, "'type'"),
        (negative, {}, "kernel of node 'a'"),
        (good, {"gama": 1}, "Did you mean gamma"),
        (good, {"delta": 1}, "delta is not"),
        (good, {"hops": 0}, "hops=0"),
    ]:
        with pytest.raises(InputError, match=message):
            distance(good, other, **settings)
