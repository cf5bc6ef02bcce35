"""Makes the tasks that SLURM's `srun` has started the ranks of one run, by giving them the variables of torchrun."""

import os
import re

from lnas.core.errors import InputError

FIRST_PORT, PORTS = 15_000, 10_000
_SHELLS = ("bash", "interactive")
"""As in Lightning, a job of such a name is a shell, whose commands are not started once for each task."""


def adopt_tasks() -> None:
    """Nothing outside a step of several tasks. A batch script has their number too, but is itself run only once."""
    env = os.environ
    tasks = int(env.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1 or "WORLD_SIZE" in env or env.get("SLURM_JOB_NAME") in _SHELLS:
        return
    nodes, each = int(env.get("SLURM_STEP_NUM_NODES", 1)), int(env.get("SLURM_NTASKS_PER_NODE", 0))
    if nodes * each != tasks:
        raise InputError(
            f"srun has started {tasks} tasks, but not by --ntasks-per-node. Give that the number of devices on each "
            "node, as trainer.devices has it. Or start one task, which then starts the ranks itself."
        )
    # The first of a list such as gpu[03-05,09],other.
    first = re.sub(r"\[(\w+)[^\]]*\]", r"\1", env["SLURM_STEP_NODELIST"]).split(",")[0]
    env.setdefault("MASTER_ADDR", first if nodes > 1 else "127.0.0.1")
    env.setdefault("MASTER_PORT", str(FIRST_PORT + (17 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])) % PORTS))
    env.update(RANK=env["SLURM_PROCID"], LOCAL_RANK=env["SLURM_LOCALID"], GROUP_RANK=env["SLURM_NODEID"])
    env.update(WORLD_SIZE=str(tasks), LOCAL_WORLD_SIZE=str(each))
