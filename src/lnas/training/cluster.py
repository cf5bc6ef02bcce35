"""The processes of a run and their devices. Ranks are started by torchrun or by `lnas.runs.launch`."""

import logging
import os
import re
import warnings
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy
from torch import distributed

from lnas.core.errors import InputError
from lnas.core.settings import Count, settings

RENDEZVOUS = "LNAS_RENDEZVOUS"
"""The variable that names a file for the ranks of one machine to meet at. Without it they meet as torchrun says."""
TIMEOUT = timedelta(days=14)
"""A rank may wait this long for a slow one. A dead one is noticed at once, by its closed connection."""
GPU_TIMEOUT = timedelta(minutes=15)
"""Of NCCL, which carries only what ranks compute in step. A collective that hangs would otherwise hold the GPUs."""

log = logging.getLogger(__name__)


def usable_gpus() -> tuple[int, str]:
    """Their number, or 0 and why the GPUs that are there cannot run this build of PyTorch."""
    if not (count := torch.cuda.device_count()):
        return 0, ""
    wheel = f"This PyTorch is built for CUDA {torch.version.cuda}. Install a wheel for %s from pytorch.org."
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return 0, "The GPU's driver is too old or cannot start. " + wheel % "the CUDA that nvidia-smi names"
        major, minor = torch.cuda.get_device_capability()
    # Machine code runs on later cards of its own generation, and PTX on any later card.
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    runs = ((int(a), int(b)) <= (major, minor) and (kind == "compute" or int(a) == major) for kind, a, b in built)
    if built and not any(runs):
        return 0, f"There are no kernels for this GPU. {wheel % f'compute capability {major}.{minor}'}"
    return count, ""


@settings
class Hardware:
    """The devices and the precision, for all stages."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    devices: Count | Literal["auto", -1] | tuple[int, ...] = 1
    """On each node. `auto` is every GPU, or two CPU processes."""
    num_nodes: Count = 1
    precision: Literal[32, "32", "32-true", 16, "16-mixed", "bf16", "bf16-mixed"] = "32-true"
    threads: Count | None = None
    """For each process. None divides the cores between the ranks of a node."""
    side_by_side: Count | None = None
    """Permutations scored in one pass. It changes no value beyond rounding."""

    @property
    def is_32_bit(self) -> bool:
        return self.precision in (32, "32", "32-true")

    def resolve(self) -> list[torch.device]:
        """The device of each rank on a node."""
        gpus, reason = usable_gpus() if self.accelerator != "cpu" else (0, "")
        if self.accelerator in ("gpu", "cuda") and not gpus:
            raise InputError(
                f"hardware=gpu needs a CUDA device. {reason or 'PyTorch finds none.'} Or use hardware=cpu."
            )
        count = (gpus or 2) if self.devices in ("auto", -1) else self.devices
        indices = count if isinstance(count, tuple) else range(int(os.environ.get("LOCAL_WORLD_SIZE", count)))
        if isinstance(count, int) and self.devices not in (1, "auto", -1) and len(indices) != count:
            raise InputError(
                f"trainer.devices={count}, but the launcher started {len(indices)} processes on this node."
            )
        if gpus and not all(0 <= index < gpus for index in indices):
            raise InputError(f"trainer.devices={self.devices}, but this machine has {gpus} GPUs.")
        return [torch.device("cuda", index) if gpus else torch.device("cpu") for index in indices]


@dataclass(frozen=True)
class Cluster:
    devices: tuple[torch.device, ...] = (torch.device("cpu"),)
    rank: int = 0
    world_size: int = 1
    group: Any = None
    """A gloo group for Python objects, which waits on the host and not on a device."""

    @classmethod
    def join(cls, hardware: Hardware) -> "Cluster":
        devices, world = tuple(hardware.resolve()), int(os.environ.get("WORLD_SIZE", 1))
        if hardware.accelerator == "auto" and (reason := usable_gpus()[1]):
            log.warning(f"The run is on the CPU. {reason}")
        if devices[0].type == "cuda":
            torch.backends.cudnn.benchmark = True  # Shapes are static. Lightning's `deterministic` turns it off again.
        if hardware.threads:
            torch.set_num_threads(hardware.threads)
        if hardware.num_nodes > 1 and world != hardware.num_nodes * len(devices):
            raise InputError(
                f"trainer.num_nodes={hardware.num_nodes} needs a launcher. Start lnas on each node with "
                f"torchrun --nnodes {hardware.num_nodes} --nproc-per-node {len(devices)} ... -m lnas.run ..."
            )
        if world == 1:
            return cls(devices[:1])
        device = devices[int(os.environ["LOCAL_RANK"])]
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend, rank = "nccl" if device.type == "cuda" else "gloo", int(os.environ["RANK"])
        # Not a file:// address, in which PyTorch would leave a space or an accent encoded.
        store = distributed.FileStore(os.environ[RENDEZVOUS], world) if RENDEZVOUS in os.environ else None
        if store:
            store.set_timeout(TIMEOUT)
        distributed.init_process_group(backend, None, GPU_TIMEOUT if backend == "nccl" else TIMEOUT, world, rank, store)
        return cls(devices, rank, world, distributed.new_group(backend="gloo", timeout=TIMEOUT))

    @property
    def device(self) -> torch.device:
        return self.devices[self.rank % len(self.devices)]

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def leave(self) -> None:
        if self.world_size > 1:
            distributed.destroy_process_group()

    def alone(self) -> "Cluster":
        """This rank's device by itself."""
        return Cluster((self.device,))

    def broadcast[T](self, value: T) -> T:
        """Rank 0's value."""
        box = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(box, 0, self.group)
        return box[0]

    def trainer_arguments(self) -> dict[str, Any]:
        on_gpu = self.device.type == "cuda"
        arguments: dict[str, Any] = {
            "accelerator": self.device.type,
            "devices": [device.index for device in self.devices] if on_gpu else len(self.devices),
            "num_nodes": self.world_size // len(self.devices),
        }
        # Naming the environment keeps Lightning from starting ranks, or taking over SLURM's signals, by itself.
        if self.world_size == 1:
            return arguments | {"plugins": [LightningEnvironment()]}
        # Buffers are shared once an epoch. Sharing them in every forward pass would hang uneven validation.
        strategy = DDPStrategy(find_unused_parameters=True, broadcast_buffers=False, timeout=TIMEOUT)
        return arguments | {"plugins": [TorchElasticEnvironment()], "strategy": strategy}
