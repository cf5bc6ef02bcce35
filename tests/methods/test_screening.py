"""Checking a supernet's choice against its rivals by short training."""

import itertools
import re
import shutil
from pathlib import Path

import pytest
import samples
from samples import QUIET, SEARCH

from lnas import Architecture, Trial
from lnas.spaces.nb201 import NB201Space
from lnas.training.evaluators import TrainingEvaluator

SCREEN = f"{SEARCH} space=nb201 retrain.epochs=0 retrain.channels=4 retrain.cells=6"


def changes(one, other):
    return len(set(Architecture.parse(one).edges) - set(Architecture.parse(other).edges))


@pytest.fixture
def training(monkeypatch):
    """Stands in for training. A cell scores `rule` of its text, and `calls` has its text, size and epochs."""

    class Training:
        def __init__(self):
            self.calls, self.rule = [], lambda text: 0.5

    def train(evaluator, cell):
        state.calls.append((str(cell), evaluator.space.size, evaluator.arguments["max_epochs"]))
        return Trial(architecture=cell, score=state.rule(str(cell)), seconds=100.0)

    state = Training()
    monkeypatch.setattr(TrainingEvaluator, "_train", train)
    return state


def test_the_neighbours_are_the_cells_that_differ_on_one_edge():
    space, form = NB201Space(), "|{}~0|+|{}~0|{}~1|+|{}~0|{}~1|{}~2|"
    own = ("none", "skip_connect", "nor_conv_3x3", "nor_conv_3x3", "avg_pool_3x3", "nor_conv_1x1")
    expected = [
        form.format(*other)
        for other in itertools.product(space.operations, repeat=6)
        if sum(a != b for a, b in zip(own, other, strict=True)) == 1
    ]
    assert sorted(map(str, space.neighbours(Architecture.parse(form.format(*own))))) == sorted(expected)


def test_the_best_rival_wins_at_the_deployed_depth_and_its_time_counts(cli, training):
    plain = cli(SCREEN).result
    assert not training.calls
    assert "screen" not in plain
    training.rule = lambda text: None if text == plain["architecture"] else 0.1 + 0.1 * text.endswith("|none~2|")
    run = cli(SCREEN, "screen.size=99 screen.epochs=3 export.report=true")
    result, texts = run.result, [text for text, *_ in training.calls]
    assert texts[0] == plain["architecture"]
    assert [changes(text, texts[0]) for text in texts] == [0] + [1] * 24
    assert {call[1:] for call in training.calls} == {((4, 6), 3)}
    assert result["architecture"] == max(texts[1:], key=training.rule)
    assert 2500 < result["search_seconds"] < 2600
    page = re.sub("<[^>]*>", "", (run.folder / "report.html").read_text())
    assert all("24 of 24 rivals did better" in text for text in (run.out, page))


@pytest.mark.parametrize("score", [0.5, None])
def test_rivals_come_by_alpha_and_without_a_gain_the_choice_stays(cli, training, score):
    training.rule, space = lambda text: score, NB201Space()
    result = cli(SCREEN, "screen.size=5").result
    alpha, chosen = dict(zip(space.candidates.edges, result["alpha"], strict=True)), space.derive(result["alpha"])
    assert result["architecture"] == str(chosen)
    cells = [Architecture.parse(row["architecture"]) for row in result["screen"][1:]]
    screened, possible = ([sum(map(alpha.get, c.edges)) for c in each] for each in (cells, space.neighbours(chosen)))
    assert screened == sorted(possible, reverse=True)[:4]


def test_the_winner_leads_a_shortlist_and_reuse_trains_nothing_twice(cli, training):
    training.rule = lambda text: len(training.calls) / 100
    first = cli(SCREEN, "screen.size=25")
    for selection in ("top", "diverse"):
        result = cli(f"reuse={first.folder} shortlist.size=3 shortlist.selection={selection}").result
        assert result["shortlist"][0]["architecture"] == first.result["architecture"] == training.calls[-1][0]
    assert len(training.calls) == 25


def test_no_rival_exceeds_the_budget(cli, training):
    training.rule = lambda text: text.count("nor_conv_3x3") / 6
    result = cli(SCREEN, "screen.size=25 budget.params=7k budget.cut=operations").result
    assert 1 < len(result["screen"]) < 25
    assert (result["channels"], result["cells"]) == (4, 6)
    assert result["params"] <= 7000


def test_a_screen_never_reads_the_table(cli, training, table):
    result = cli(SCREEN, f"screen.size=3 evaluator=table evaluator.path={table} evaluator.score=valid_200").result
    assert [row["score"] for row in result["screen"]] == [0.5] * 3


@pytest.mark.parametrize("space", ["darts space.blocks=2", "dense", "mobilenet space.cells=7 retrain.cells=7", "gnn"])
def test_every_supernet_can_be_screened(cli, tmp_path, space):
    command = f"{SEARCH} retrain.channels=4 retrain.cells=4 space={space}"
    if space == "gnn":
        command = f"experiment=shapley_gnn data=cora data.path={samples.write_cora(tmp_path / 'cora')} {QUIET} "
        command += "space.channels=4 trainer.max_epochs=2 shapley.permutations=1"
    result = cli(command, "retrain.epochs=0 screen.size=2 compile=false").result
    assert result["architecture"] == max(result["screen"], key=lambda row: row["score"])["architecture"]
    assert len({row["architecture"] for row in result["screen"]}) == 2


def test_a_search_of_the_first_release_can_be_screened(cli, training, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "shapley.tar.xz", tmp_path / "old", filter="data")
    assert len(cli(f"reuse={tmp_path / 'old'} screen.size=2 retrain.epochs=0").result["screen"]) == 2
