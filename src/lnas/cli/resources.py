"""What `cluster=slurm` asks for. One request serves all the jobs of a sweep, so it has the most that any needs."""

from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from lnas.core.errors import InputError


def gpus_for(config: DictConfig) -> int | None:
    """`config` is composed without the settings that are swept."""
    overrides: Any = OmegaConf.to_container(config.hydra.overrides.task)
    swept = {
        override.key_or_group: list(override.sweep_iterator())
        for override in OverridesParser.create().parse_overrides(overrides)
        if override.is_discrete_sweep()
    }

    def values(name: str) -> list[Any]:
        keys = f"trainer.{name}", f"hardware.{name}"
        fixed = [value for key in keys if (value := OmegaConf.select(config, key)) is not None]
        return next((swept[key] for key in keys if key in swept), fixed[:1])

    if set(values("accelerator")) == {"cpu"}:
        return None
    devices = values("devices")
    if "auto" in devices or -1 in devices or ("ddp" in swept.get("hardware", []) and devices == [1]):
        raise InputError("SLURM must be told how many GPUs to reserve. Add trainer.devices=<their number>.")
    return max(each if isinstance(each, int) else max(each) + 1 for each in devices)
