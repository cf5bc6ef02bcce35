import numpy as np
import pytest
import samples
from samples import QUICK, QUIET

import lnas
from lnas.cli import sweep
from lnas.core import pareto
from lnas.core.summary import Point, share_score
from lnas.report import study_figures
from lnas.report.text import estimate_text
from lnas.studies.front import recommended


def test_layers_and_gains_agree_with_their_definitions():
    rng = np.random.default_rng(0)
    scores, costs, budgets = rng.integers(9, size=30) / 1, rng.integers(6, size=(30, 2)) / 1, 6 * rng.random((40, 2))

    def beats(a, b):
        return (
            scores[a] >= scores[b] and (costs[a] <= costs[b]).all() and (scores[a], *costs[a]) != (scores[b], *costs[b])
        )

    def depth(b):
        return max((1 + depth(a) for a in range(20) if beats(a, b)), default=0)

    assert pareto.layers(scores[:20], costs[:20]).tolist() == list(map(depth, range(20)))

    def worth(members):
        fitting = [[scores[at] for at in members if (costs[at] <= budget).all()] for budget in budgets]
        return np.mean([max([scores[:5].min(), *each]) for each in fitting])

    gains = pareto.gains(scores[5:], costs[5:], scores[:5], costs[:5], budgets)
    assert gains.clip(0) == pytest.approx([worth([*range(5), new]) - worth(range(5)) for new in range(5, 30)])
    assert gains.max() > 0


def test_with_an_objective_evolution_finds_more_of_the_front(cli, table, tmp_path):
    """An edge is as slow as it is good, plus noise, so the best cell says little about the fast ones."""
    rng, lines = np.random.default_rng(1), [line.split(",") for line in table.read_text().splitlines()[1:]]
    extra = dict(zip(("none", "skip", "1x1", "3x3", "pool"), rng.uniform(0, 8, 5), strict=True))
    latencies = {c: float(s) + sum(c.count(name) * more for name, more in extra.items()) for c, s, *_ in lines}
    (tmp_path / "device.csv").write_text("\n".join(["arch,ms", *(f"{c},{ms}" for c, ms in latencies.items())]))
    scores, limits = {c: float(s) for c, s, *_ in lines}, np.quantile(list(latencies.values()), np.arange(1, 10) / 10)
    settings = f"{QUIET} space=nb201 evaluator=table evaluator.path={table} evaluator.score=valid_200 retrain.epochs=0"
    settings += f" method=divs_evolution evaluator.queries=30 budget.latency=1s budget.device={tmp_path}/device.csv"

    def worth(cells):
        return np.mean([max([0] + [scores[c] for c in cells if latencies[c] <= limit]) for limit in limits])

    alone, traded = (worth(cli(settings, more).result["evaluated"]) for more in ("", "method.objectives=[latency]"))
    assert worth(scores) - traded < (worth(scores) - alone) / 1.5


def test_the_cheapest_within_a_standard_error_of_the_best_is_recommended():
    def points(values):
        costs = {"params": 1, "macs": 1, "bytes": 1, "test": None, "folder": "", "budget": {}}
        return [Point(latency_ms=at + 1, valid=share_score(value, 400), **costs) for at, value in enumerate(values)]

    assert recommended(points([0.7, 0.785, 0.8, 0.79]), "accuracy", "latency") == 1  # The error is 0.02.
    assert recommended(points([0.7, 0.775, 0.8, 0.79]), "accuracy", "latency") == 2


def test_one_search_gives_a_model_at_each_budget(tmp_path):
    data, limits = samples.write_npz(tmp_path / "a.npz", count=150), [4000, 12_000, 40_000]
    result = lnas.search(
        data,
        "device",
        lnas.DivsEvolution(queries=6, proxy_epochs=1),
        {"params": limits},
        folder=tmp_path / "run",
        retrain={"epochs": 2},
        **QUICK | {"export": {"pt2": False}},
    )
    assert all(limit / 2 < point.params <= limit for point, limit in zip(result.front, limits, strict=True))
    assert len(list(result.folder.rglob("candidates/*.json"))) == 6
    (chosen,) = (point for point in result.front if point.is_recommended)
    own = lnas.load(result.folder / chosen.folder)
    assert result.params == own.params == sum(weight.numel() for weight in result.model.parameters())
    assert np.array_equal(result.predict_proba(data), own.predict_proba(data))
    assert (result.folder / "figures" / "front.svg").exists()
    assert "The trade-off" in (result.folder / "report.html").read_text("utf-8")


def test_a_sweep_averages_over_seeds_and_its_plot_neither_hides_nor_magnifies():
    rows = [
        {"job": 0, "status": "finished", "a": a, "b": b, "seed": seed, "test": 0.9 + 1e-4 * (a + seed)}
        for a in (1, 2)
        for b in "xy"
        for seed in (0, 2)
    ]
    means = sweep._over_seeds([*rows, rows[0] | {"status": "failed", "test": None}], ["a", "b", "seed"])
    assert (len(means), means[0]) == (4, {"a": 1, "b": "x", "seeds": 2, "test": "90.02% ± 0.13%"})
    (axes,) = study_figures.sweep(rows, ["a", "b", "seed"], ["test"]).axes
    first, second = (container.lines[0] for container in axes.containers)
    assert first.get_marker() != second.get_marker()
    assert set(first.get_xdata()).isdisjoint(second.get_xdata())
    assert np.ptp(axes.get_ylim()) > 0.04


def test_small_values_keep_their_digits():
    found = [estimate_text(*pair).replace("\u00a0", "") for pair in ((3.21e-5, 4.4e-6), (0.5, 0.123), (0.0123, None))]
    assert found == ["0.0000321±0.0000044", "0.50±0.12", "0.0123"]
