import re
import subprocess
import sys
from weakref import WeakSet

import pytest
import samples
import torch
from samples import QUIET, SEARCH

from lnas import Architecture
from lnas.core import memory
from lnas.core.errors import TooLargeError
from lnas.core.task import Task
from lnas.engine.executor import Executor
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace

TASK = Task((3, 16, 16), ("a", "b"))
CAPPED = """
import resource, sys, psutil
import lnas.runs.rank, lnas.engine.program, lnas.run

limit = psutil.Process().memory_info().vms + (1 << 30)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
command = sys.argv[1].split()
for extra in [*sys.argv[2:], None]:
    sys.argv = ["lnas", *command, *(extra or input()).split()]
    try:
        lnas.run.main()
        print("status 0", flush=True)
    except SystemExit as stop:
        print("status", stop.code, flush=True)
"""


def network():
    return DartsSpace().network(Architecture.parse("darts_v2"), TASK, Size(8, 3))


def test_the_estimate_covers_the_engines_buffer_closely():
    executor, images = Executor(network(), compile=True), torch.rand(70, *TASK.shape)
    estimate = executor.footprint(images[:2], 2, 70).total(70)
    executor(images)
    (program,) = executor.programs.values()
    assert program.tape.memory.nbytes < estimate < 1.6 * program.tape.memory.nbytes


def test_the_estimate_covers_what_eager_pytorch_keeps():
    plain, images, kept = network(), torch.rand(40, *TASK.shape), WeakSet()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.add(x.untyped_storage()) or x, lambda x: x):
        logits = plain(images)
    size = sum(storage.nbytes() for storage in kept)
    assert logits.grad_fn
    assert size < Executor(plain, compile=False).footprint(images[:2], 2, 40).total(40) < 1.6 * size


def test_a_buffer_that_would_not_fit_is_not_allocated(monkeypatch):
    monkeypatch.setattr("lnas.engine.executor.available", lambda: 1 << 20)
    with pytest.raises(TooLargeError, match="A batch of 64 needs"):
        Executor(network())(torch.rand(64, *TASK.shape))


@pytest.mark.parametrize(("compile", "mebibytes"), [("auto", 5), ("false", 10)])
def test_a_scoring_batch_that_would_not_fit_is_refused_before_the_warm_up(cli, monkeypatch, compile, mebibytes):
    monkeypatch.setattr("lnas.engine.memory.available", lambda: mebibytes << 20)
    command = f"{SEARCH} space=nb201 retrain.epochs=0 search.valid_fraction=0.8 compile={compile}"
    assert cli(command, "shapley.batch_size=1000").refused("shapley.batch_size=1000", "of memory")


def test_the_limit_of_a_container_or_a_job_counts(tmp_path):
    files = {
        "cgroup": "0::/job/step\n4:memory:/old\n3:cpu:/old",
        "job/step/memory.max": "max",
        "job/memory.max": "1000",
        "job/memory.stat": "anon 300\nfile 600",
        "memory/old/memory.limit_in_bytes": "500",
        "memory/old/memory.stat": "total_rss 100",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(memory.cgroup_rooms(tmp_path / "cgroup", tmp_path)) == [700, 400]


@pytest.mark.skipif(sys.platform != "linux", reason="The cap is Linux's.")
def test_under_a_memory_cap_too_much_is_refused_at_once_and_the_advised_batch_trains(tmp_path):
    path = samples.write_npz(tmp_path / "a.npz", (32, 32, 3), count=1200)
    command = f"{QUIET} data=npz data.path={path} space.blocks=1 space.cells=3 retrain.epochs=1 retrain.cells=3"
    heavy = "architecture=darts_v2 retrain.channels=12"
    extras = ["retrain.channels=30000", "space.channels=32 search.batch_size=600", f"{heavy} data.batch_size=1024"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, "-c", CAPPED, command, *extras], cwd=tmp_path, **options) as process:
        try:
            said = ""
            while said.count("status") < len(extras) and (line := process.stdout.readline()):
                said += line
            assert said.count("status 2") == len(extras), said
            assert all(name in said for name in ("retrain.channels", "search.batch_size=600", "data.batch_size=1024"))
            assert not any((tmp_path / "outputs").iterdir())
            advice = re.search(r"Set (retrain.batch_size=\d+)", said)[1]
            said = process.communicate(f"{heavy} {advice}\n", timeout=600)[0]
        finally:
            process.kill()
    assert said.endswith("status 0\n"), said
