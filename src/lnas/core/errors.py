"""The failures that the command line reports as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A setting or a file is wrong. The message names it and, where it can, the fix."""


class TooLargeError(InputError):
    """The settings need more memory than there is."""


class RunError(RuntimeError):
    """A run cannot go on. Its last checkpoint is intact."""


class DivergedError(RunError):
    """The training loss is no longer finite."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name: its nearest match, or else all the choices."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"The choices are {', '.join(choices)}."
