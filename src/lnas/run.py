"""The command line: `python -m lnas.run`, or `lnas`."""

import argparse
import importlib
import sys
import time
from pathlib import Path
from unittest import mock

import hydra
from omegaconf import DictConfig

from lnas.cli import sweep
from lnas.cli.arguments import normalise
from lnas.cli.execute import execute
from lnas.runs import terminal


def main() -> None:
    started = time.time()  # Before this, the interpreter took a fraction of a second.
    sys.path.append(str(Path.cwd()))  # So that `lnas` finds a user's package wherever `python -m` would.
    if sys.argv[1:2] in (["predict"], ["evaluate"], ["export"]):
        # They import torch, which --help need not wait for.
        return importlib.import_module(f"lnas.{sys.argv[1]}").main(sys.argv[2:])
    terminal.print_any_text()
    sys.argv[1:] = normalise(sys.argv[1:])
    finished = True

    def job(config: DictConfig) -> float | None:
        return execute(config, started)

    try:
        # From Python 3.14, argparse refuses a help text that is no string, and Hydra 1.3 has one.
        with mock.patch.object(argparse.ArgumentParser, "_check_help", create=True):
            hydra.main("pkg://lnas.conf", "config", "1.3")(job)()
    finally:
        while sweep.Watcher.folders:
            finished = sweep.summarise(sweep.Watcher.folders.pop())
    if not finished:
        sys.exit(terminal.FAILED)


if __name__ == "__main__":
    main()
