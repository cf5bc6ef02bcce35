"""Short runs of the command line on a GPU. `compile=true` makes a run fail where it would fall back to eager."""

import json

import pytest
import samples
import torch
from samples import TINY

from lnas.training import checkpoints

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")

GPU = TINY.replace("hardware=cpu", "hardware=gpu")
CANDIDATES = "pnas.blocks=2 pnas.beam=2 pnas.surrogate_steps=5 evaluator.queries=6"
SEARCHES = {
    "shapley": "",
    "the paper's estimator": "experiment=shapley_paper data=digits shapley.batch_size=64 hardware.side_by_side=1",
    "batch statistics": "space=nb201 shapley.statistics=batch",
    "mobilenet": "space=mobilenet space.cells=6 retrain.cells=6 data.image_size=32",
    "darts": "method=darts",
    "pnas": f"experiment=pnas data=digits {CANDIDATES}",
    "divs_evolution": f"experiment=divs_evolution data=digits {CANDIDATES}",
    "random": f"experiment=random data=digits space=dense {CANDIDATES}",
}


def settings(*texts):
    """A later value replaces an earlier one."""
    return list({word.split("=")[0]: word for text in (GPU, *texts) for word in text.split()}.values())


@pytest.mark.parametrize("search", SEARCHES)
def test_every_search_delivers(cli, search):
    assert cli(settings(SEARCHES[search], "compile=true")).result["test"] > 0


@pytest.mark.parametrize("method", ["shapley", "darts"])
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision(cli, method, precision):
    assert cli(settings(f"method={method} hardware.precision={precision} compile=true")).result["test"] > 0


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize(("name", "write"), [("cora", samples.write_cora), ("ppi", samples.write_ppi)])
def test_graphs(cli, tmp_path, name, write, precision):
    given = f"experiment=shapley_gnn data={name} data.path={write(tmp_path / name)} hardware.precision={precision}"
    sizes = "space.cells=1 retrain.cells=1 retrain.subsample=1 data.batch_size=1 shapley.batch_size=1"
    assert cli(settings(given, sizes)).result["test"] > 0


@pytest.mark.parametrize("more", ["", "hardware.precision=bf16-mixed", "shortlist.size=2 shortlist.combine=vote"])
def test_a_model_learns_and_its_exports_agree_with_it(cli, more):
    pytest.importorskip("onnxruntime")
    training = "retrain.epochs=8 retrain.channels=8 retrain.subsample=1 data.batch_size=64 retrain.drop_path=0.1"
    run = cli(settings("space=nb201 export.pt2=true export.report=true progress=true", training, more))
    assert run.result["test"] > 0.8
    assert set(json.loads((run.folder / "model.json").read_text())["exports"]) == {"model.pt2", "model.onnx"}, run.err
    assert not [warning for warning in run.result["warnings"] if "logits" in warning]


@pytest.mark.parametrize("then", ["hardware=gpu", "hardware=cpu"])
@pytest.mark.parametrize("method", ["shapley", "darts"])
def test_a_halted_search_resumes(cli, monkeypatch, method, then):
    given, save = settings(f"method={method} space=nb201 trainer.max_epochs=4"), checkpoints.AtomicIO.save_checkpoint

    def fills_up(self, checkpoint, *rest, **named):
        if checkpoint["epoch"] == 3:
            raise OSError(28, "No space left on device")
        save(self, checkpoint, *rest, **named)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.AtomicIO, "save_checkpoint", fills_up)
        halted = cli(given)
    assert "No space left" in halted.err
    resumed, whole = cli(f"resume={halted.folder} {then}"), cli(given)
    assert resumed.status == whole.status == 0, resumed.err
    if then == "hardware=gpu":  # A CPU draws other random numbers.
        found, expected = (json.loads((run.folder / "search.json").read_text())["alpha"] for run in (halted, whole))
        assert found == pytest.approx(expected, abs=0.1 * max(map(abs, expected)))
