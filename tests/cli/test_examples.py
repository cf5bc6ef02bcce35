import subprocess
import sys
from pathlib import Path

import pytest
from samples import TINY

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def own(cli, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return lambda command: cli(TINY, command, ["--config-dir", str(EXAMPLES / "conf")])


def test_an_own_operation_is_a_player_on_the_fast_path(own):
    run = own("experiment=own_operation space.blocks=1 compile=true")
    assert len(run.result["alpha"]) == 4 * 9


@pytest.mark.parametrize("method", ["shapley", "pnas evaluator.queries=5 pnas.surrogate_steps=3"])
def test_an_own_space(own, method):
    assert own(f"space=chain method={method} export.report=true").result["architecture"].startswith("chain")


def test_an_own_datamodule(own):
    assert own("data=stripes space=nb201").result["test_examples"] == 64


def test_the_plain_script(tmp_path):
    done = subprocess.run([sys.executable, EXAMPLES / "plain_script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Shapley-NAS: |" in done.stdout
    assert "Divs-PNAS: pnas" in done.stdout
