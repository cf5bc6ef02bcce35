import numpy as np
import pytest
import torch
from samples import TINY

from lnas import Architecture
from lnas.core.distance import Diversity
from lnas.core.errors import DivergedError
from lnas.methods.progressive import DivsPnasModule
from lnas.methods.settings import Pnas
from lnas.spaces.pnas import PnasSpace
from lnas.training.classifier import Classifier
from lnas.training.cluster import Cluster
from lnas.training.fitting import Fitter

SPACE = PnasSpace(blocks=3)
WORTH = dict(zip(SPACE.operations, np.random.default_rng(0).permutation(8) / 8, strict=True))
SMALL = f"{TINY} method=pnas space=pnas space.operations=[sep_conv_3x3,identity] pnas.beam=2 pnas.surrogate_steps=5"


def score(cell):
    return float(np.mean([WORTH[edge.operation] + 0.2 * (edge.source == 1) for edge in cell.edges]) / 1.2)


@pytest.fixture(scope="module")
def searched():
    settings = Pnas(blocks=3, beam=24, surrogate_steps=60)
    module = DivsPnasModule(SPACE, lambda cells: [{"score": score(cell)} for cell in cells], settings, Diversity())
    Fitter(Cluster(), 1).trainer("search", max_epochs=3).fit(module)
    return module


def test_the_levels_have_the_papers_sizes(searched):
    assert list(map(len, DivsPnasModule(PnasSpace(), list).levels)) == [136, 300, 528, 820, 1176]
    assert [level["evaluated"] for level in searched.history] == [136, 24, 24]
    cells = [SPACE.canonical(Architecture.parse(row["architecture"])) for row in searched.candidates]
    assert len(set(cells)) == len(cells)


def test_the_surrogate_ranks_unseen_larger_cells(searched):
    rng = np.random.default_rng(0)
    paths = [[int(rng.integers(len(level))) for level in searched.levels] for _ in range(200)]
    parents = torch.tensor([searched._sequence(path[:2]) for path in paths])
    predicted = searched.surrogate.extend(parents, searched.tokens[2])[range(200), [path[2] for path in paths]]
    whole = torch.tensor([searched._sequence(path) for path in paths])
    plain = torch.stack([member(whole, torch.full((200,), 12)) for member in searched.surrogate.members]).mean(0)
    assert torch.allclose(predicted, plain, atol=1e-5)
    truth = [
        score(SPACE.assemble([level[i] for level, i in zip(searched.levels, path, strict=True)])) for path in paths
    ]
    assert np.corrcoef(predicted.argsort().argsort(), np.argsort(np.argsort(truth)))[0, 1] > 0.5


def test_lightning_trains_the_surrogate(searched):
    (optimizer,) = searched.trainer.optimizers
    assert searched.trainer.global_step == 2 * 60
    assert [int(optimizer.state[weight]["step"]) for weight in searched.parameters()] == [60] * 35


def test_the_search_beats_random_selection_at_equal_evaluations(searched):
    best, rng = max(row["score"] for row in searched.candidates if row["level"] == 3), np.random.default_rng(0)
    randoms = [max(score(SPACE.sample(rng)) for _ in searched.candidates) for _ in range(20)]
    assert best > np.quantile(randoms, 0.9)


def test_a_given_delta_evaluates_a_level_at_once_and_the_automatic_one_in_rounds():
    def batches(delta):
        sizes = []

        def evaluate(cells):
            sizes.append(len(cells))
            return [{"score": score(cell)} for cell in cells]

        module = DivsPnasModule(SPACE, evaluate, Pnas(blocks=2, beam=10, surrogate_steps=1), Diversity(delta=delta))
        Fitter(Cluster(), 1).trainer("search", max_epochs=2).fit(module)
        return sizes

    assert batches(0.4) == [136, 10]
    assert batches("auto") == [136, 4, 4, 2]


def test_three_trained_levels_survive_a_diverging_candidate(cli, monkeypatch):
    step, failed = Classifier.training_step, []

    def first_fails(self, *arguments):
        if not failed:
            failed.append(True)
            raise DivergedError("forced")
        return step(self, *arguments)

    monkeypatch.setattr(Classifier, "training_step", first_fails)
    run = cli(SMALL, "export.report=true")
    assert len(run.result["evaluated"]) == 10 + 2 + 2
    assert len(Architecture.parse(run.result["architecture"]).edges) == 6
    assert "1 of 14 candidates diverged and count as failed." in run.result["warnings"]
    assert "Level 3" in run.err
    assert "rank correlation" in (run.folder / "report.html").read_text()


def test_a_sweep_shares_candidates_and_ends_in_a_table_despite_a_failure(cli, monkeypatch):
    fits, start = [], Classifier.on_fit_start
    monkeypatch.setattr(Classifier, "on_fit_start", lambda self: fits.append(start(self)))
    run = cli("-m", SMALL, "retrain.epochs=0 pnas.blocks=2 diversity.delta=0.2,0.9,-1 diversity.gamma=0.3,0.7")
    assert run.status == 1
    assert (run.out.count("finished"), run.out.count("failed: diversity.delta")) == (4, 2)
    assert len(fits) == len(list(run.folder.glob("candidates/*.json"))) <= 10 + 4 * 2
    assert all((run.folder / f"summary.{kind}").exists() for kind in ("csv", "md", "svg", "pdf"))
    assert "already holds a sweep" in cli("-m", SMALL, "seed=1,2", folder=run.folder).err
