"""Runs one composed job, alone or as part of a sweep."""

import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from lnas.cli import sweep
from lnas.cli.plan import plan
from lnas.core import storage
from lnas.core.summary import Summary
from lnas.report.text import summary_text
from lnas.runs import slurm, terminal
from lnas.runs.request import Request


def execute(config: DictConfig, started: float | None = None) -> float | None:
    """Returns the validation metric, for sweepers that optimise. In a sweep, a failure is recorded and not raised."""
    hydra = HydraConfig.get()
    terminal.print_any_text()
    # Unresolved, since a folder's name may hold what looks like an interpolation.
    raw: Any = OmegaConf.to_container(cast(DictConfig, hydra))
    output, overrides = Path(raw["runtime"]["output_dir"]), raw["overrides"]["task"]
    sweeping, folder = hydra.mode == RunMode.MULTIRUN, output
    status, message, valid = 0, "", None
    try:
        slurm.adopt_tasks()
        request = plan(config, hydra.runtime.choices, overrides, output)
        folder = request.folder
        if started and not sweeping:
            request = replace(request, started=started)
        if sweeping:
            sweep.note(hydra, overrides, folder, "It did not finish.")
        summary = _finish(request)
        valid = summary.headline("valid")
        if terminal.is_rank_zero():
            print(f"\n{summary_text(summary, folder)}", flush=True)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and "SUBMITIT_EXECUTOR" in os.environ:
            raise  # It has requeued the job, which a result would mark as finished.
        status, message = terminal.explain(error, folder)
        if os.environ.get("LOCAL_RANK", "0") == "0" or status != terminal.REFUSED:
            print(f"\nError: {message}", file=sys.stderr, flush=True)
    if sweeping:
        sweep.note(hydra, overrides, folder, message)
    with suppress(OSError):
        if not output.samefile("."):
            output.rmdir()  # Hydra makes it even for a run that resumes elsewhere or is refused.
    if status and not sweeping:
        sys.exit(status)
    return valid


def _finish(request: Request) -> Summary:
    if request.resumes and not (request.exports or request.moved) and (path := request.folder / "result.json").exists():
        return Summary.read(storage.read_json(path))
    terminal.set_up_logging()
    with terminal.stopping(request.folder):
        # Importing torch and Lightning takes seconds, which --help and a finished run need not wait for.
        from lnas.api import carry_out

        return carry_out(request)
