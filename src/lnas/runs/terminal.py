"""How a process talks and ends: its log, its signals, and one message in place of a traceback."""

import io
import logging
import os
import shlex
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lnas.core.errors import InputError, RunError, TooLargeError, is_out_of_memory

REFUSED, FAILED = 2, 1
SCRATCH = "lnas-ranks-"
"""Begins the name of the temporary folder in which a machine's ranks meet."""
_LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "remote process exited")


class _AboveBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)


def set_up_logging() -> None:
    """Only rank 0 speaks."""
    log = logging.getLogger("lnas")
    log.handlers, log.propagate = [_AboveBars()], False
    log.setLevel(logging.INFO if is_rank_zero() else logging.ERROR)


def print_any_text() -> None:
    """A terminal that lacks a character, as cp1252 lacks α, gets an escape in its place."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0"


def resume_hint(folder: Path) -> str:
    if not (folder / "config.yaml").exists():
        return ""
    return f"\nContinue with: python -m lnas.run {_quoted(f'resume={folder}')}"


def _quoted(argument: str) -> str:
    return f'"{argument}"' if os.name == "nt" else shlex.quote(argument)


@contextmanager
def stopping(folder: Path) -> Iterator[None]:
    """End at once on SIGTERM or Ctrl-C. Every file is written atomically, so no moment is a bad one."""

    def stop(number: int, frame: Any) -> None:
        if is_rank_zero():
            message = f"\nStopped by {signal.Signals(number).name}.{resume_hint(folder)}\n"
            os.write(2, message.encode(errors="backslashreplace"))
        os._exit(128 + number)

    # A launcher's own handler stays: submitit ignores SIGTERM in order to requeue the job.
    usual = (signal.SIG_DFL, signal.default_int_handler)
    numbers = [n for n in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(n) in usual]
    previous = {n: signal.signal(n, stop) for n in numbers if threading.current_thread() is threading.main_thread()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def explain(error: BaseException, folder: Path) -> tuple[int, str]:
    """The exit status and the message. Only a fault in the code keeps its traceback."""
    if isinstance(error, TooLargeError) and (folder / "search.json").exists():
        return REFUSED, f"{error}\nThe search is kept: use {_quoted(f'reuse={folder}')} with other retrain settings."
    if isinstance(error, InputError):
        return REFUSED, str(error)
    if isinstance(error, RunError):
        return FAILED, str(error)
    if isinstance(error, OSError):
        message = f"{error.filename or folder}: {error.strerror or error}. What was saved before is intact."
    elif isinstance(error, SystemExit):
        message = "The run was told to stop."
    elif any(sign in str(error) for sign in _LOST_PEER):
        message = "Another rank died."
    elif is_out_of_memory(error):
        message = "Out of memory. Use more devices, or start again with a smaller data.batch_size or data.image_size."
    else:
        message = "".join(traceback.format_exception(error)).rstrip()
    return FAILED, message + resume_hint(folder)
