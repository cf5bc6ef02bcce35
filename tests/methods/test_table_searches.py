import csv

import pytest
from samples import QUIET, TINY


@pytest.fixture
def lookup(table):
    return f"{QUIET} space=nb201 evaluator=table evaluator.path={table} evaluator.score=valid_200 retrain.epochs=0"


@pytest.mark.parametrize("experiment", ["divs_evolution", "random", "regularised", "divs_pnas", "pnas"])
def test_a_search_keeps_to_its_queries_and_returns_its_best_without_images(cli, table, lookup, experiment):
    result = cli(f"experiment={experiment} evaluator.queries=30 pnas.surrogate_steps=10", lookup).result
    scores = {row["arch"]: float(row["valid_200"]) / 100 for row in csv.DictReader(table.read_text().splitlines())}
    assert 25 <= len(set(result["evaluated"])) == len(result["evaluated"]) <= 30
    assert result["architecture"] == max(result["evaluated"], key=scores.get)
    assert result["valid"] == pytest.approx(scores[result["architecture"]]) == 1 - result["test"]
    assert result["benchmark"]["rank"] == 1 + sum(score > scores[result["architecture"]] for score in scores.values())
    convolutions = [result["architecture"].count(name) for name in ("nor_conv_3x3", "nor_conv_1x1")]
    if experiment in ("divs_evolution", "random", "regularised"):
        assert result["params"] == 73_306 + 243_040 * convolutions[0] + 28_000 * convolutions[1]


@pytest.mark.parametrize("method", ["divs_evolution", "random", "pnas"])
def test_a_budget_on_operations_binds_every_candidate(cli, lookup, method):
    result = cli(
        f"method={method} evaluator.queries=12 pnas.surrogate_steps=5 budget.params=320k budget.cut=operations", lookup
    ).result
    assert result["params"] <= 320_000
    assert all(cell.count("nor_conv_3x3") <= 1 for cell in result["evaluated"])


def test_a_table_does_not_change_a_supernet_search(cli, lookup):
    with_table, without = cli(TINY, lookup).result, cli(TINY, "space=nb201 retrain.epochs=0").result
    assert with_table["alpha"] == without["alpha"]
    assert with_table["test"] is None
    assert set(with_table["benchmark"]) == {"score", "valid", "test", "rank"}


def test_a_test_column_and_a_wrong_space_are_refused(cli, lookup):
    assert cli("method=random", lookup, "evaluator.score=test_200").refused("only for reporting")
    assert cli("method=random", lookup.replace("nb201", "pnas")).refused("space=nb201")
