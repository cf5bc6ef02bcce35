"""Runs one composed job, alone or as part of a sweep."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lnas.cli import sweep, terminal
from lnas.cli.job import Job, plan
from lnas.core import storage
from lnas.core.errors import InputError
from lnas.report.text import summary

OmegaConf.register_new_resolver("lnas.min", min, replace=True)
OmegaConf.register_new_resolver("lnas.share", lambda whole, share: int(whole * share), replace=True)


def execute(config: DictConfig) -> float | None:
    """Returns the validation metric, for sweepers that optimise. In a sweep, a failure is recorded and not raised."""
    hydra = HydraConfig.get()
    terminal.print_any_text()
    # Unresolved, since a folder's name may hold what looks like an interpolation.
    raw: Any = OmegaConf.to_container(cast(DictConfig, hydra))
    output, overrides = Path(raw["runtime"]["output_dir"]), raw["overrides"]["task"]
    sweeping, folders = hydra.mode == RunMode.MULTIRUN, [output]
    status, message, valid = 0, "", None
    try:
        job = plan(_resolved(config), hydra.runtime.choices, overrides, output)
        folders.append(Path(job.folder))
        if sweeping:
            sweep.note(hydra, overrides, folders[-1], "It did not finish.")
        valid = _run(job, folders)
    except (Exception, SystemExit) as error:
        status, message = terminal.explain(error, folders[-1])
        if os.environ.get("LOCAL_RANK", "0") == "0" or status != terminal.REFUSED:
            print(f"\nError: {message}", file=sys.stderr, flush=True)
    if sweeping:
        sweep.note(hydra, overrides, folders[-1], message)
    with suppress(OSError):
        if not output.samefile("."):
            output.rmdir()  # Hydra makes it even for a run that resumes elsewhere or is refused.
    if status and not sweeping:
        sys.exit(status)
    return valid


def _resolved(config: DictConfig) -> Any:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _run(job: Job, folders: list[Path]) -> Any:
    if job.resumes and not (job.exports or job.moved) and (finished := folders[-1] / "result.json").exists():
        if terminal.is_first_rank():
            print(summary(storage.read_json(finished), folders[-1]))
        return storage.read_json(finished).get("valid")
    with terminal.stopping(lambda: folders[-1]):
        # Importing torch and Lightning takes seconds, which --help and a finished run need not wait for.
        from lnas.cli import build, launch, rank

        terminal.set_up_logging()
        hardware = build.settings_of(job.config).hardware
    if "WORLD_SIZE" not in os.environ and hardware.num_nodes == 1 and (count := len(hardware.resolve())) > 1:
        launch.launch(job, count)
    else:
        with terminal.stopping(lambda: folders[-1]):
            rank.work(job, folders)
    return storage.read_json(folders[-1] / "result.json").get("valid") if terminal.is_first_rank() else None
