import json
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

# Tests run side by side, one on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


class Finished(NamedTuple):
    status: int
    out: str
    err: str
    folder: Path

    @property
    def result(self):
        assert self.status == 0, self.err
        return json.loads((self.folder / "result.json").read_text())

    def refused(self, *words):
        """Before any training, in one message."""
        assert self.status != 0
        assert "Traceback" not in self.err
        assert all(word in self.err for word in words), self.err
        return not self.folder.exists() or not any(self.folder.iterdir())


@pytest.fixture(autouse=True)
def own_log(monkeypatch):
    """The command line takes the log over, which would hide a later test's messages from `caplog`."""
    monkeypatch.setattr(logging.getLogger("lnas"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("lnas"), "propagate", True)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """The command line in this process. A text is split at spaces, and a list is taken as it is."""
    from lnas.run import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    folders = (tmp_path / f"run{number}" for number in range(1000))

    def call(*parts, folder=None, bare=False):
        folder = folder or next(folders)
        arguments = [word for part in parts for word in (part.split() if isinstance(part, str) else part)]
        arguments += [] if bare else [f"hydra.run.dir={folder}", f"hydra.sweep.dir={folder}"]
        monkeypatch.setattr(sys, "argv", ["lnas", *arguments])
        status = 0
        try:
            main()
        except SystemExit as stop:
            status = stop.code
        return Finished(status, *capsys.readouterr(), folder)

    return call


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    from samples import write_table

    return write_table(tmp_path_factory.mktemp("table") / "table.csv")
