"""Settings of release 0.2 keep the meaning that they had there."""

import shutil
from pathlib import Path

import pytest
import samples
import yaml

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.runs import config as configs
from lnas.spaces.darts import DartsSpace


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored" / "shapley.tar.xz", tmp_path, filter="data")

    def reopened(**changes):
        config = yaml.safe_load((tmp_path / configs.CONFIG).read_bytes())
        config |= {key: config[key] | value if isinstance(value, dict) else value for key, value in changes.items()}
        (tmp_path / configs.CONFIG).write_text(yaml.safe_dump(config))
        return samples.problem_of(tmp_path)

    return reopened


@pytest.mark.parametrize(("side", "stem"), [(64, "cifar"), (95, "cifar"), (96, "imagenet")])
def test_its_weights_still_fit_the_stem(stored, side, stem):
    space, task, cell = stored().space, Task((3, side, side), ("a", "b")), Architecture.parse("darts_v2")
    assert str(space.network(cell, task, space.size)) == str(DartsSpace(stem=stem).network(cell, task, space.size))


def test_its_budget_still_cuts_from_the_largest_size(stored):
    run = stored(budget={"params": "100k"}, retrain={"channels": "auto", "cells": "auto"})
    assert run.sizer.size == (36, 20)


def test_migrated_settings_are_saved_as_they_are(stored, tmp_path):
    stored()
    configs.save(migrated := configs.load(tmp_path), tmp_path)
    assert configs.load(tmp_path) == migrated
    with pytest.raises(InputError, match="Upgrade"):
        stored(format=3)
