import dataclasses
from importlib.resources import files
from pathlib import Path

import pytest
import samples
import yaml
from hydra import compose, initialize_config_module
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
from samples import QUIET, TINY

import lnas.run  # noqa: F401  It registers the resolvers.
from lnas.cli.build import build, settings_of
from lnas.cli.job import plan
from lnas.methods.settings import Settings

CONF = files("lnas.conf")


def names(group):
    return sorted(path.name.removesuffix(".yaml") for path in (CONF / group).iterdir())


def composed(*overrides):
    with initialize_config_module("lnas.conf", version_base="1.3"):
        config = compose("config", list(overrides), return_hydra_config=True)
    HydraConfig.instance().set_config(config)
    values = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
    return plan(OmegaConf.to_container(values, resolve=True), config.hydra.runtime.choices, [], Path("unused")).config


@pytest.mark.parametrize("choice", [f"{g}={name}" for g in ("experiment", "method", "hardware") for name in names(g)])
def test_every_choice_is_built(choice, tmp_path):
    method, run = build(composed(choice), tmp_path)
    assert callable(method)
    assert run.space.modality == run.data.modality


def test_the_documented_defaults_are_those_of_the_python_api():
    documented = yaml.safe_load((CONF / "config.yaml").read_text())
    known = {field.name for field in dataclasses.fields(Settings)} - {"trainer"}
    assert settings_of({key: value for key, value in documented.items() if key in known}) == Settings()


def test_the_cifar_recipe_is_the_papers():
    config = composed("experiment=shapley_paper")
    s = settings_of(config)
    assert [config["space"][key] for key in ("channels", "cells", "partial_channels")] == [16, 8, 4]
    assert (s.shapley.permutations, s.shapley.batch_size, s.shapley.smoothing, s.shapley.masking) == (
        10,
        1024,
        0,
        0,
    )
    assert (config["data"]["batch_size"], s.search.learning_rate, s.shapley.warmup(s.trainer["max_epochs"])) == (
        256,
        0.1,
        25,
    )
    assert (s.retrain.epochs, s.retrain.batch_size, s.retrain.drop_path, s.retrain.cutout) == (600, 96, 0.3, 0.5)
    assert settings_of(composed("experiment=shapley_darts", "data.batch_size=32")).retrain.batch_size == 32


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
