"""Fetching a public data set once, however many ranks ask for it at the same time."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from lnas.core.errors import InputError


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "lnas"


def download(name: str, folder: Path, fetch: Callable[[], object], advice: str) -> None:
    """Run `fetch`, which must do nothing if `folder` already holds the files, in one process at a time."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"):
            fetch()
    except Exception as error:  # urllib, aiohttp, tarfile and the checksum test share no base class.
        raise InputError(f"{name} is not in {folder} and could not be downloaded ({error}). {advice}") from error
