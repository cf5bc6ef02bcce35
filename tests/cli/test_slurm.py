"""What SLURM, submitit and a GPU's driver tell a run. `.ci/slurm` tries the same under a real SLURM."""

import os
import signal
import sys

import pytest
import pytorch_lightning as pl
import samples
import torch
from hydra import compose, initialize_config_module
from samples import SEARCH

from lnas import InputError
from lnas.cli.arguments import normalise
from lnas.cli.resources import gpus_for
from lnas.runs import slurm
from lnas.training.classifier import Classifier
from lnas.training.cluster import Cluster, Hardware

STEP = {"JOB_ID": 7, "STEP_ID": 0, "STEP_NUM_TASKS": 8, "STEP_NUM_NODES": 2, "NTASKS_PER_NODE": 4, "NTASKS": 8}
STEP |= {"PROCID": 6, "LOCALID": 2, "NODEID": 1, "STEP_NODELIST": "gpu[03-05,09],other"}


def adopted(monkeypatch, **changes):
    environment = {f"SLURM_{name}": str(value) for name, value in (STEP | changes).items() if value is not None}
    monkeypatch.setattr(os, "environ", environment)
    slurm.adopt_tasks()
    return environment


def test_the_tasks_of_a_step_become_ranks(monkeypatch):
    expected = {"RANK": "6", "LOCAL_RANK": "2", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4", "MASTER_ADDR": "gpu03"}
    assert expected.items() <= adopted(monkeypatch).items()
    assert "WORLD_SIZE" not in adopted(monkeypatch, STEP_NUM_TASKS=None)  # The batch script itself.
    assert "WORLD_SIZE" not in adopted(monkeypatch, JOB_NAME="bash")
    with pytest.raises(InputError, match="--ntasks-per-node"):
        adopted(monkeypatch, NTASKS_PER_NODE=None)


def test_a_batch_script_with_several_tasks_runs_once(cli, monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert cli(SEARCH, "space=nb201 retrain.epochs=0").result["world_size"] == 1


@pytest.mark.parametrize(
    ("settings", "swept", "gpus"),
    [
        ("", "", 1),
        ("trainer.devices=4", "", 4),
        ("hardware.devices=4", "", 4),
        ("hardware=ddp trainer.devices=2", "", 2),
        ("hardware=cpu trainer.devices=2", "", None),
        ("", "trainer.devices=1,4,2", 4),
        ("hardware=ddp", "", "refused"),
    ],
)
def test_a_job_asks_for_the_gpus_that_it_will_use(settings, swept, gpus):
    with initialize_config_module("lnas.conf", version_base="1.3"):
        config = compose("config", normalise(settings.split()), return_hydra_config=True)
    config.hydra.overrides.task.extend(swept.split())
    if gpus == "refused":
        with pytest.raises(InputError, match=r"trainer\.devices"):
            gpus_for(config)
    else:
        assert gpus_for(config) == gpus


def test_the_cluster_is_used_without_a_flag():
    assert normalise(["cluster=slurm"])[0] == "-m"


def test_a_handler_that_ignores_sigterm_holds_during_training(tmp_path):
    class Terminate(pl.Callback):
        def on_train_batch_end(self, *_):
            signal.raise_signal(signal.SIGTERM)

    caught = []
    usual = signal.signal(signal.SIGTERM, lambda *_: caught.append(1))
    try:
        result = samples.tiny_search(
            samples.write_npz(tmp_path / "a.npz"), callbacks=[Terminate()], folder=tmp_path / "a"
        )
    finally:
        signal.signal(signal.SIGTERM, usual)
    assert (result.epochs, len(caught) > 2) == (1, True)


def test_submitit_s_exit_after_requeuing_is_not_taken_for_a_failure(cli, monkeypatch):
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setattr(Classifier, "on_train_epoch_end", lambda self: sys.exit(-1))
    run = cli(SEARCH, "space=nb201 retrain.epochs=0")
    assert (run.status, "Error" in run.err) == (-1, False)


@pytest.mark.parametrize(
    ("starts", "card", "words"),
    [(False, (9, 0), "driver"), (True, (6, 1), "capability 6.1"), (True, (10, 0), "10.0"), (True, (8, 9), None)],
)
def test_a_gpu_that_cannot_run_this_wheel_is_left_alone(monkeypatch, caplog, starts, card, words):
    answers = {"device_count": 1, "is_available": starts, "get_device_capability": card}
    for name, answer in (answers | {"get_arch_list": ["sm_75", "sm_86", "sm_90a", "compute_120"]}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    assert Cluster.join(Hardware()).device.type == ("cpu" if words else "cuda")
    if words:
        assert words in caplog.text
        with pytest.raises(InputError, match=words):
            Hardware(accelerator="gpu").resolve()
