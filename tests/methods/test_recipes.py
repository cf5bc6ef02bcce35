from importlib.resources import files

import pytest
import samples
from samples import QUIET, TINY

import lnas
from lnas.runs import keywords

CONF = files("lnas.conf")


def names(group):
    return sorted(path.name.removesuffix(".yaml") for path in (CONF / group).iterdir())


@pytest.mark.parametrize("choice", [f"{g}={name}" for g in ("experiment", "method", "hardware") for name in names(g)])
def test_every_choice_is_built(choice):
    built = lnas.compose(choice)
    assert built["space"].modality == built["data"].modality


@pytest.mark.parametrize(
    ("group", "name"),
    [*(("space", name) for name in keywords.SPACES), *(("method", name) for name in keywords.METHODS)],
)
def test_a_name_means_the_same_in_python_as_on_the_command_line(group, name):
    typed = lnas.compose(f"{group}={name}", "evaluator.score=null", *["data=cora"] * (name == "gnn"))
    chosen = {"space": None, "method": None, group: name}
    called = keywords.objects_of(typed["data"], chosen["space"], chosen["method"], None, [], None, {})
    assert vars(called.pop("settings")) | called == typed


def test_the_cifar_recipe_is_the_papers():
    paper = lnas.compose("experiment=shapley_paper")
    space, method, retrain = paper["space"], paper["method"], paper["retrain"]
    assert (space.channels, space.cells, space.partial_channels) == (16, 8, 4)
    assert (method.permutations, method.batch_size, method.smoothing, method.masking) == (10, 1024, 0, 0)
    assert (paper["data"].batch_size, paper["search"].learning_rate) == (256, 0.1)
    assert method.warmup(paper["trainer"]["max_epochs"]) == 25
    assert (retrain.epochs, retrain.batch_size, retrain.drop_path, retrain.cutout) == (600, 96, 0.3, 0.5)
    assert lnas.compose("experiment=shapley_darts", "data.batch_size=32")["retrain"].batch_size == 32


IMAGES = "search.subsample=1 retrain.subsample=1 search.valid_fraction=0.3"
GRAPHS = f"{QUIET} space.channels=4 trainer.max_epochs=2 shapley.permutations=1 retrain.epochs=2 retrain.channels=4"


@pytest.mark.parametrize(
    ("writer", "command"),
    [
        (samples.write_npz, f"experiment=shapley_darts data=npz {TINY}"),
        (samples.write_npz, f"experiment=darts data=npz {TINY}"),
        (samples.write_npz, f"experiment=retrain_cifar architecture=pnasnet5 data=npz {TINY}"),
        (samples.write_npz, f"experiment=divs_pnas space=dense data=npz pnas.blocks=2 evaluator.queries=4 {TINY}"),
        (samples.write_imagenet16, f"experiment=shapley_nb201 data=imagenet16 {TINY} screen.size=2"),
        (samples.write_imagenet, f"experiment=shapley_imagenet space.blocks=2 {TINY}"),
        (samples.write_imagenet, f"experiment=retrain_pnas_imagenet {TINY}"),
        (samples.write_imagenet, f"experiment=shapley_mobilenet {TINY} space.cells=7 retrain.cells=7 budget.macs=4M"),
        (samples.write_ppi, f"experiment=shapley_gnn {GRAPHS}"),
        (samples.write_cora, f"experiment=shapley_gnn data=cora {GRAPHS}"),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else value.__name__,
)
def test_a_recipe_runs_to_a_test_score_on_its_true_format(cli, tmp_path, writer, command):
    path = writer(tmp_path / ("data.npz" if writer is samples.write_npz else "data"))
    result = cli(command, IMAGES, f"data.path={path}").result
    assert 0 <= result["test"] <= 1
    assert 0 < result["macs"] <= (4e6 if "budget" in command else 1e9)
