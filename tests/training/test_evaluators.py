"""A trained candidate is reused exactly when everything that decides its outcome is the same."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from lnas import Trial
from lnas.core.task import Task
from lnas.nn.operations import sep_conv
from lnas.spaces.nb201 import NB201Space
from lnas.training.cluster import Cluster
from lnas.training.evaluators import ProxyData, TrainingEvaluator
from lnas.training.fitting import Fitter
from lnas.training.recipe import Recipe

CELL = NB201Space().sample(np.random.default_rng(0))


def space(kernel=3, **settings):
    return NB201Space(custom={"own": partial(sep_conv, kernel=kernel)}, **settings)


def trains(folder, **changes):
    """Whether the evaluator had to train CELL."""
    calls = []

    class Counting(TrainingEvaluator):
        def _train(self, cell):
            calls.append(cell)
            return Trial(architecture=cell, score=0.5)

    data = ProxyData(Task((1, 8, 8), ("a", "b")), None, None, "fingerprint")
    evaluator = Counting(space(), data, Recipe(), Fitter(Cluster(), 8), {"max_epochs": 1}, Path(folder))
    assert replace(evaluator, **changes)([CELL], lambda seconds: None)[0].score == 0.5
    return bool(calls)


def test_another_process_finds_the_outcome(tmp_path):
    script = "import sys, test_evaluators; assert test_evaluators.trains(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=Path(__file__).parent)
    assert not trains(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"space": space(kernel=5)},
        {"space": space(cells=3)},
        {"recipe": Recipe(learning_rate=0.2)},
        {"arguments": {"max_epochs": 2}},
        {"fitter": Fitter(Cluster(), 8, arguments={"precision": "bf16-mixed"})},
        {"seed": 1},
    ],
)
def test_the_jobs_of_a_sweep_share_only_equal_trainings(tmp_path, change):
    shared = tmp_path / "shared"
    assert trains(tmp_path / "first", shared=shared)
    assert not trains(tmp_path / "fewer operations", shared=shared, space=space(operations=("none", "skip_connect")))
    assert trains(tmp_path / "changed", shared=shared, **change)


def test_a_run_keeps_its_own_outcomes_when_it_resumes_at_another_precision(tmp_path):
    assert trains(tmp_path / "run", shared=tmp_path)
    assert not trains(tmp_path / "run", shared=tmp_path, fitter=Fitter(Cluster(), 8, arguments={"precision": 16}))
