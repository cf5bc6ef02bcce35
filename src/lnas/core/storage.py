"""Files that are either whole or absent, wherever the process is killed."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lnas.core.errors import InputError

FORMAT = 1
"""The version of every stored run file and checkpoint."""


def write(path: Path, content: bytes | memoryview | str) -> None:
    """Write beside the target, since a rename across file systems is not atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps(plain({"format": FORMAT, **content}), indent=1, ensure_ascii=False) + "\n")


def plain(value: Any) -> Any:
    """Hours of work are not lost to a record's types: arrays become lists, NaN and infinity null, and the rest text."""
    value = value.dump() if hasattr(value, "model_dump") else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        is_formula = (
            isinstance(value, str) and re.match(r"\s*[=+@-]", value) and not re.fullmatch(r"[+-][\d. ±]+", value)
        )
        return f"'{value}" if is_formula else value

    text, names = io.StringIO(), list({name: None for row in rows for name in row})
    lines: list[list[Any]] = [names, *([row.get(name) for name in names] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows(map(inert, line) for line in lines)
    return text.getvalue()


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    write(path, csv_text(rows))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    check_format(path, content.pop("format", None) if isinstance(content, dict) else None)
    return content


def check_format(path: Path | str, version: object, newest: int = FORMAT) -> None:
    if version is None:
        raise InputError(f"{path} was not written by lnas.")
    if version not in range(1, newest + 1):
        raise InputError(f"{path} has format version {version}, and this lnas reads version {newest}. Upgrade lnas.")
