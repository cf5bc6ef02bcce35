import csv

import numpy as np
import pytest
import yaml
from samples import QUIET, TINY

from lnas.benchmark import selection
from lnas.core.evolution import GUIDES
from lnas.methods.settings import Pnas
from lnas.spaces.darts import DartsSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

EVOLUTIONS = ["divs_evolution", "regularised", "random"]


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


def write_sample(path, space, draws):
    """Random cells, scored by a sum of random worths of their operations. Every tenth score is left empty."""
    rng = np.random.default_rng(0)
    worths = dict(zip(space.operations, rng.uniform(0.1, 0.9, len(space.operations)), strict=True))
    cells = dict.fromkeys(space.sample(rng) for _ in range(draws))
    scores = {str(c): float(np.mean([worths[e.operation] for e in c.edges]) + rng.normal(0, 0.005)) for c in cells}
    scores |= dict.fromkeys(list(scores)[::10])
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("arch", "valid"), *scores.items()])
    lookup = f"{QUIET} space={space.name} evaluator=table evaluator.path={path} evaluator.score=valid retrain.epochs=0"
    return {cell: score for cell, score in scores.items() if score}, f"{lookup} pnas.surrogate_steps=5"


@pytest.mark.parametrize(
    ("space", "method"),
    [
        *((DartsSpace(), name) for name in EVOLUTIONS),
        (NB201Space(), "pnas"),
        (DartsSpace(), "pnas"),
        (PnasSpace(blocks=3), "pnas pnas.blocks=3 diversity.delta=0"),
    ],
)
def test_a_search_stays_inside_a_partial_table(cli, tmp_path, space, method):
    scores, lookup = write_sample(tmp_path / "a.csv", space, 300)
    result = cli(f"method={method} evaluator.queries=25", lookup).result
    assert 5 <= len(result["evaluated"]) <= 25
    assert method not in EVOLUTIONS or len(result["evaluated"]) == 25
    assert result["architecture"] == max(result["evaluated"], key=scores.__getitem__)


@pytest.mark.parametrize("method", [*EVOLUTIONS, "pnas"])
def test_a_small_table_is_used_up_within_the_spaces_operations_and_the_budget(cli, tmp_path, method):
    scores, lookup = write_sample(tmp_path / "a.csv", NB201Space(), 60)
    limits = "space.operations=[none,skip_connect,nor_conv_1x1,nor_conv_3x3] budget.params=450k budget.cut=operations"
    sized = "retrain.channels=16 retrain.cells=15"
    fitting = {cell for cell in scores if "pool" not in cell and cell.count("nor_conv_3x3") <= 1}
    assert set(cli(f"method={method}", lookup, limits, sized).result["evaluated"]) == fitting


def test_a_table_that_cannot_be_searched_is_refused_before_the_start(cli, tmp_path):
    _, lookup = write_sample(tmp_path / "a.csv", DartsSpace(), 20)
    assert cli("method=pnas space.blocks=3", lookup).refused("None of the 18 cells", "pnas.blocks")
    assert cli("method=random space.blocks=3", lookup).refused("None of the 18 cells", "lies in the space")
    _, lookup = write_sample(tmp_path / "b.csv", NB201Space(), 4)
    assert cli("method=random budget.params=80k budget.cut=operations", lookup).refused("fits the budget")


def test_the_scores_of_cells_that_were_not_queried_change_nothing(cli, tmp_path):
    scores, lookup = write_sample(tmp_path / "a.csv", NB201Space(), 300)
    for method in ("divs_evolution", "pnas"):
        first = cli(f"method={method} evaluator.queries=20", lookup).result["evaluated"]
        rows = [f"{cell},{score if cell in first else 1 - score}" for cell, score in scores.items()]
        (tmp_path / "b.csv").write_text("\n".join(["arch,valid", *rows]))
        assert (
            cli(f"method={method} evaluator.queries=20", lookup.replace("a.csv", "b.csv")).result["evaluated"] == first
        )


def test_a_run_of_the_first_format_resumes_with_the_surrogate_of_counts(cli, tmp_path):
    _, lookup = write_sample(tmp_path / "a.csv", NB201Space(), 300)
    paths, counts = (
        cli(f"method=divs_evolution method.surrogate={name} evaluator.queries=15", lookup) for name in GUIDES
    )
    expected = counts.result["evaluated"]
    config = yaml.safe_load((counts.folder / "config.yaml").read_text())
    del config["method"]["surrogate"]
    (counts.folder / "config.yaml").write_text(yaml.safe_dump(config | {"format": 1}))
    for stage in ("result", "search"):
        (counts.folder / f"{stage}.json").unlink()
    assert cli(f"resume={counts.folder}").status == 0
    assert counts.result["evaluated"] == expected != paths.result["evaluated"]


def test_the_benchmark_leaves_out_the_proxies_that_a_table_lacks(table):
    rows = selection.compare_shortlists(table, range(2), {"supernet": "valid_200", "valid_12": "valid_200"})
    assert [row["Proxy"] for row in rows] == ["valid_12"]


def test_the_benchmark_puts_divs_evolution_ahead_in_a_partial_table(tmp_path):
    write_sample(tmp_path / "a.csv", DartsSpace(), 400)
    rows = selection.compare_evolutions(tmp_path / "a.csv", range(5), ["valid"])
    hits = {row["Method"]: int(row["Optimum found, %"].split()[0]) for row in rows}
    assert hits["Divs-evolution"] >= 80 > 40 >= hits["Random search"]


def test_the_benchmark_pairs_each_delta_with_pnas(table):
    rows = selection.compare_progressive(table, range(2), {"valid_12": "valid_200"}, Pnas(beam=12, surrogate_steps=10))
    plain, automatic, _ = ({name: float(text.split()[0]) for name, text in list(row.items())[2:]} for row in rows)
    assert plain["Last level's mean"] < plain["Best"] < plain["Its final score"] <= plain["Final best of the top 10"]
    assert automatic["Last level's mean"] > 0
