import json
import socket
import subprocess
import sys

import pytest
from samples import SEARCH, TINY

from lnas.training import checkpoints


def search_of(run):
    return json.loads((run.folder / "search.json").read_text())


def test_ranks_agree_on_the_shapley_values_of_a_fixed_supernet(cli, tmp_path):
    script = tmp_path / "estimate.py"
    script.write_text(
        """
import json, sys, torch
from lnas.data.digits import Digits
from lnas.spaces.nb201 import NB201Space
from lnas.training.cluster import Cluster, Hardware
from lnas.training.fitting import Fitter
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import SupernetModule
import pytorch_lightning as pl

class Estimate(pl.Callback):
    def on_train_start(self, trainer, module):
        found, counts = ShapleyUpdate(Shapley(permutations=5, threshold=0.8), valid).estimate(module, 0)
        with open(f"{sys.argv[2]}-{trainer.global_rank}.json", "w") as file:
            json.dump([found.values.tolist(), found.stderr.tolist(), counts], file)

data = Digits()
train, valid = data.holdout(0.2)
module = SupernetModule(NB201Space(channels=4, cells=3), data.task)
module.load_state_dict(torch.load(sys.argv[1])["state_dict"])
Fitter(Cluster.join(Hardware(accelerator="cpu")), 16).fit("x", module, train, None, [Estimate()], max_steps=1)
"""
    )
    run = cli(SEARCH, "space=nb201 retrain.epochs=0 trainer.limit_train_batches=40")
    checkpoint = run.folder / "checkpoints/search.ckpt"
    subprocess.run([sys.executable, script, checkpoint, tmp_path / "of1"], check=True, timeout=300)
    subprocess.run([*torchrun(1, 2, free_port()), script, checkpoint, tmp_path / "of2"], check=True, timeout=300)
    estimates = [json.loads(path.read_text()) for path in tmp_path.glob("of*.json")]
    assert estimates == [estimates[0]] * 3
    assert 1 <= estimates[0][2]["removals"] < 24


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(nodes, ranks, port, node=0):
    options = (
        f"--nnodes {nodes} --nproc-per-node {ranks} --node-rank {node} --master-addr 127.0.0.1 --master-port {port}"
    )
    return [sys.executable, "-m", "torch.distributed.run", *options.split()]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))


@pytest.mark.parametrize("method", ["shapley", "darts"])
def test_two_ranks_keep_the_batch_size_and_count_each_example_once(cli, method):
    settings = f"method={method} space.blocks=2 hardware.accelerator=cpu"
    one, two = (cli(TINY, settings, hardware) for hardware in ("", "hardware=ddp"))
    assert (one.result["world_size"], two.result["world_size"]) == (1, 2)
    assert two.result["work"]["weights"]["images"] == one.result["work"]["weights"]["images"]
    assert two.result["test_examples"] == one.result["test_examples"]
    assert sorted(path.name for path in two.folder.rglob("*")) == sorted(path.name for path in one.folder.rglob("*"))
    assert (
        checkpoints.load(two.folder / "checkpoints/search.ckpt")["state_dict"]["supernet.alpha"].tolist()
        == two.result["alpha"]
    )


def test_two_ranks_train_the_same_candidates_as_one_in_a_sweep(cli):
    command = "method=pnas space=pnas pnas.blocks=2 evaluator.queries=7 pnas.surrogate_steps=5 hardware.threads=1"
    run = cli("-m", TINY, command, "trainer.devices=2 seed=1")
    assert run.status == 0, run.err
    two = json.loads((run.folder / "0" / "search.json").read_text())
    one = search_of(cli(TINY, command, "seed=1"))
    assert two["world_size"] == 2
    assert len(list(run.folder.glob("candidates/*.json"))) == 7  # No rank repeats another's.
    assert [(row["architecture"], row["score"]) for row in two["candidates"]] == [
        (row["architecture"], row["score"]) for row in one["candidates"]
    ]


def test_two_nodes_write_one_run(tmp_path):
    port, arguments = free_port(), f"-m lnas.run {TINY} space=nb201 trainer.num_nodes=2".split()
    nodes = [subprocess.Popen([*torchrun(2, 1, port, node), *arguments], cwd=tmp_path) for node in (0, 1)]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    (folder,) = (tmp_path / "outputs").iterdir()
    assert json.loads((folder / "result.json").read_text())["world_size"] == 2


def test_joblib_s_jobs_start_ranks_of_their_own(cli):
    run = cli("-m", SEARCH, "space=nb201 retrain.epochs=0 trainer.devices=2 hydra/launcher=joblib")
    assert run.status == 0, run.err + run.out
    assert json.loads((run.folder / "0" / "result.json").read_text())["world_size"] == 2


def test_the_slurm_recipe_composes_and_a_requeued_job_continues(cli):
    assert "requeue: true" in cli("cluster=slurm trainer.devices=4 --cfg hydra -p hydra.launcher").out
    command = f"-m {SEARCH} space=nb201 retrain.epochs=0 resume=auto"
    first = cli(command)
    job = first._replace(folder=first.folder / "0")
    alpha, checkpoint = search_of(job)["alpha"], job.folder / "checkpoints/search.ckpt"
    written = checkpoint.stat().st_mtime_ns
    for stage in ("result", "search"):
        (job.folder / f"{stage}.json").unlink()
    assert cli(command, "hydra/launcher=submitit_local", folder=first.folder).status == 0
    assert (job.result["alpha"], checkpoint.stat().st_mtime_ns) == (alpha, written)
