"""From what Hydra composed to a request."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lnas.cli.arguments import GROUPS
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.targets import is_table
from lnas.runs.config import Config, home, rehomed
from lnas.runs.request import FREE, STARTS, Request

OmegaConf.register_new_resolver("lnas.min", min, replace=True)
OmegaConf.register_new_resolver("lnas.share", lambda whole, share: int(whole * share), replace=True)


def plan(composed: DictConfig, choices: Mapping[str, str], overrides: Sequence[str], output: Path) -> Request:
    config = _portable(_resolved(composed)) | {"choices": {group: choices.get(group) for group in GROUPS}}
    resume, reuse, finetune = (config.pop(name, None) for name in STARTS)
    typed = [home(override.lstrip("+~").partition("=")[0]) for override in overrides]
    typed = [key for key in typed if not key.startswith("hydra") and key not in (*STARTS, "trainer.strategy")]
    # A group's values depend on the experiment, which need not be typed again, so its choice is compared.
    compared = [f"choices.{key}" if key in GROUPS and key not in FREE else key for key in typed]
    if (resume not in (None, "auto")) + (reuse is not None) + (finetune is not None) > 1:
        raise InputError("resume= continues a run, and reuse= and finetune= start a new one. Give only one of them.")
    if resume not in (None, "auto"):
        return Request.resumed(_absolute(resume), config, compared)
    request = Request(config, output, typed)
    if reuse is not None:
        request = Request.reused(_absolute(reuse), config, compared, output)
    if finetune is not None:
        request = Request.finetuned(_absolute(finetune), config, typed, output)
    return request.continued() if resume else request


def _resolved(config: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _portable(config: Config) -> Config:
    """With nothing that depends on the working directory, and with each setting under one name."""
    for section in ("data", "evaluator", "trainer", "hardware"):
        if not isinstance(config.get(section), dict):
            raise InputError(f"{section} must be a group of settings, not {config.get(section)!r}.")
    for values in (config["data"], config["evaluator"]):
        if values.get("path") is not None:
            values["path"] = str(_absolute(values["path"]))
    if isinstance(config.get("budget"), dict) and is_table(config["budget"].get("device")):
        config["budget"]["device"] = str(_absolute(config["budget"]["device"]))
    if config.get("architecture") is not None:
        config["architecture"] = str(Architecture.load(str(config["architecture"])))
    return rehomed(config)


def _absolute(path: object) -> Path:
    return Path(str(path)).expanduser().absolute()
