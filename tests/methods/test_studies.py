import numpy as np
import pytest
from PIL import Image
from samples import QUIET, TINY, write_cora

from lnas.core.statistics import correlation_interval, rank_correlation
from lnas.predict import predict
from lnas.studies.compare import verdict

TRAINED = (
    f"{TINY} data=digits space.operations=[sep_conv_3x3,identity,max_pool_3x3] pnas.blocks=2 pnas.beam=3 "
    "pnas.surrogate_steps=3 evaluator.queries=6 trainer.max_epochs=1"
)


def rows(result):
    (table,) = result["tables"].values()
    return table


def test_the_rank_study_from_a_table(cli, table):
    lookup = f"{QUIET} space=nb201 evaluator=table evaluator.path={table} evaluator.score=valid_200 export.report=true"
    run = cli("experiment=study_ranks method.candidates=60 method.pool=20 method.draws=30", lookup)
    assert rows(run.result)[0]["Rank correlation"] > 0.7
    top, diverse, wide = run.result["ranks"]["hits"][0].values()
    assert all(chances == sorted(chances) for chances in (top, diverse, wide))
    assert min(top[-1], diverse[-1]) > 0.6
    assert wide[0] == top[0]
    assert wide != top
    assert (run.folder / "figures" / "ranks.pdf").exists()
    run = cli("experiment=study_diversity method.seeds=2 pnas.beam=6 pnas.surrogate_steps=5", lookup)
    assert [row["Blocks"] for row in rows(run.result)] == [2, 3]
    assert all((run.folder / "figures" / f"{name}.svg").exists() for name in ("map", "boxes", "frequencies"))


def test_the_rank_study_leaves_out_the_rows_without_an_early_score(cli, table, tmp_path):
    header, *lines = table.read_text().splitlines()
    gaps = [line.rsplit(",", 2)[0] + ",,50" for line in lines[1::600]]
    (tmp_path / "a.csv").write_text("\n".join([header, *lines[::400][:30], *gaps]))
    lookup = f"{QUIET} space=nb201 evaluator=table evaluator.path={tmp_path}/a.csv evaluator.score=valid_200"
    run = cli("experiment=study_ranks method.candidates=60 method.pool=20 method.draws=3", lookup)
    assert len(run.result["ranks"]["final"]) == 30


def test_a_correlations_interval_covers_the_truth():
    rng, truth, covered = np.random.default_rng(0), 6 / np.pi * np.arcsin(0.6 / 2), []  # Spearman's ρ of a Gaussian.
    for _ in range(400):
        a, b = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 40).T
        low, high = map(float, correlation_interval(rank_correlation(a, b), 40).split(" to "))
        covered.append(low <= truth <= high)
    assert 0.92 < np.mean(covered) < 0.98
    assert correlation_interval(None, 40) is correlation_interval(1.0, 40) is correlation_interval(0.5, 3) is None


def test_the_rank_study_trains_in_the_dense_space(cli):
    study = "method.candidates=4 method.pool=3 method.picks=2 method.draws=3 method.early=1 trainer.max_epochs=3"
    result = cli("experiment=study_ranks space=dense data=digits pnas.blocks=2", TINY, study).result
    assert result["ranks"]["stages"] == ["1", "2"]


def test_the_size_study(cli):
    table = rows(cli("experiment=study_sizes method.seeds=1 method.sizes=[[1,4],[2,6]]", TRAINED).result)
    assert [(row["N"], row["Method"]) for row in table] == [
        (1, "Divs-PNAS"),
        (1, "PNAS"),
        (2, "Divs-PNAS"),
        (2, "PNAS"),
    ]
    assert table[2]["Parameters"] > table[0]["Parameters"]
    assert all(float(row["Top-5, %"]) >= float(row["Top-1, %"]) for row in table)


def test_the_ensemble_study(cli):
    table = rows(cli("experiment=study_ensemble method.seeds=1 method.members=2", TRAINED).result)
    assert [row["Members"] for row in table] == ["top 2", "diverse 2"]


def test_the_comparison(cli, tmp_path):
    run = cli("experiment=compare method.seeds=2 space=nb201 pnas.proxy_epochs=1", TINY, "export.report=true")
    search, random, resnet = rows(run.result)
    assert random["Search seconds"] >= search["Search seconds"]
    assert 0.5 * search["Parameters"] < resnet["Parameters"] <= search["Parameters"]
    Image.new("L", (8, 8)).save(tmp_path / "new.png")
    assert next(predict(run.folder / "search-1", tmp_path / "new.png"))["label"] in "0123456789"
    assert run.result["conclusion"] in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("gains", "words"),
    [([3, 3.5, 4], "The search beat"), ([-3, -3.5, -4], "did not help"), ([-1, 3, 4], "did not measurably beat")],
)
def test_the_verdict(gains, words):
    assert words in verdict(np.array(gains), "ResNet")


def test_one_multirun_gives_the_five_rows_of_the_ablation(cli, tmp_path):
    small = "trainer.max_epochs=2 retrain.epochs=2 space.operations=[none,linear,gcn] space.channels=4"
    run = cli(f"-m experiment=ablation data=cora data.path={write_cora(tmp_path)}", QUIET, small)
    assert run.status == 0, run.err
    lines = run.out.partition("Table 6")[2].splitlines()[3:8]
    ticks = ["".join(cell.strip()[0] for cell in line.split("|")[1:4]) for line in lines]
    assert ticks == ["nnn", "ynn", "yyn", "yny", "yyy"]
