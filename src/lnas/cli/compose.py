"""The command line's experiments and settings, for a caller in Python."""

from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import OmegaConf

from lnas.cli.arguments import normalise
from lnas.cli.plan import plan
from lnas.core.errors import InputError
from lnas.runs import build
from lnas.runs.request import Request


def compose(*overrides: str) -> dict[str, Any]:
    """The keywords of `search` that a command stands for. Unlike the rest of the Python interface, it uses Hydra.

    `lnas.search(**lnas.compose("experiment=shapley_darts", "seed=1"))` runs that recipe, and
    `lnas.search(**lnas.compose("experiment=shapley_darts") | {"data": photos})` runs it on other data.
    """
    request = request_of(*overrides)
    if request.resumes or request.source or request.config.get("finetune"):
        raise InputError("From Python, use lnas.resume, lnas.reuse or lnas.finetune.")
    objects = build.objects_of(request.config, {})
    return vars(objects.pop("settings")) | objects


def request_of(*overrides: str, folder: Path = Path("outputs")) -> Request:
    normalised = normalise(list(overrides))
    try:
        with hydra.initialize_config_module("lnas.conf", version_base="1.3"):
            composed = hydra.compose("config", normalised, return_hydra_config=True)
    except HydraException as error:
        raise InputError(str(error)) from None
    HydraConfig.instance().set_config(composed)
    own = OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"])
    return plan(own, composed.hydra.runtime.choices, normalised, folder)
