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
    for ranks in (1, 2, 4):
        command = [
            *torchrun(1, ranks, free_port()),
            script,
            run.folder / "checkpoints/search.ckpt",
            tmp_path / f"of{ranks}",
        ]
        subprocess.run(command, check=True, timeout=300)
    estimates = [json.loads(path.read_text()) for path in tmp_path.glob("of*.json")]
    assert estimates == [estimates[0]] * 7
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
    run = cli("-m", TINY, command, "trainer.devices=2 seed=0,1")
    assert run.status == 0, run.err
    two = json.loads((run.folder / "1" / "search.json").read_text())
    one = search_of(cli(TINY, command, "seed=1"))
    assert two["world_size"] == 2
    assert len(list(run.folder.glob("candidates/*.json"))) == 2 * 7  # No rank repeats another's.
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


@pytest.mark.parametrize("launcher", ["hydra/launcher=joblib", "hydra/launcher=submitit_local resume=auto"])
def test_launchers(cli, launcher):
    run = cli("-m", SEARCH, "space=nb201 retrain.epochs=0 trainer.devices=1,2", launcher)
    assert run.status == 0, run.err + run.out
    assert [json.loads((run.folder / job / "result.json").read_text())["world_size"] for job in "01"] == [1, 2]


def test_the_slurm_recipe_composes_and_a_requeued_job_continues(cli):
    assert "requeue: true" in cli("cluster=slurm trainer.devices=4 --cfg hydra -p hydra.launcher").out
    command = f"-m {SEARCH} space=nb201 retrain.epochs=0 resume=auto hydra/launcher=submitit_local"
    first = cli(command)
    alpha, checkpoint = (
        search_of(first._replace(folder=first.folder / "0"))["alpha"],
        first.folder / "0/checkpoints/search.ckpt",
    )
    written = checkpoint.stat().st_mtime_ns
    for stage in ("result", "search"):
        (first.folder / "0" / f"{stage}.json").unlink()
    assert cli(command, folder=first.folder)._replace(folder=first.folder / "0").result["alpha"] == alpha
    assert checkpoint.stat().st_mtime_ns == written
