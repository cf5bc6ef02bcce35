"""Files that are either whole or absent, wherever the process is killed."""

import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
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
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps({"format": FORMAT, **content}, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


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
    check_format(path, content.pop("format", None))
    return content


def check_format(path: Path | str, version: object) -> None:
    if version is None:
        raise InputError(f"{path} was not written by lnas.")
    if version != FORMAT:
        raise InputError(f"{path} has format version {version}, and this lnas reads version {FORMAT}. Upgrade lnas.")
