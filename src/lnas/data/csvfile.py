"""The rows of a CSV file, as a script or a spreadsheet saves it."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lnas.core.errors import InputError

Row = tuple[int, list[str]]
"""A line's number and its fields."""

_HEAD = 50
"""The lines that tell the delimiter."""


def column_name(text: str) -> str:
    """Letter case, spacing and a unit of percent do not tell columns apart."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


def read_rows(path: Path, is_landmark: Callable[[str], bool], errors: str = "strict") -> tuple[list[Row], int] | None:
    """The rows that are not empty, and the index of the first that has a landmark beside other fields.

    A landmark is a field that the caller knows, such as a heading. It tells the delimiter, and the table from the
    titles above it. The result is None if there is none near the top.
    """

    def split(lines: list[str], delimiter: str) -> list[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [field.strip() for field in row]) for row in reader)
        return [row for row in rows if any(row[1])]

    def landmarks(rows: list[Row]) -> list[int]:
        return [index for index, (_, fields) in enumerate(rows) if len(fields) > 1 and any(map(is_landmark, fields))]

    try:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            lines = file.readlines()
        heads = {delimiter: landmarks(split(lines[:_HEAD], delimiter)) for delimiter in "\t;,"}
        delimiter = max(heads, key=lambda delimiter: len(heads[delimiter]))
        return (split(lines, delimiter), heads[delimiter][0]) if heads[delimiter] else None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}.") from error


def under(header: list[str], key: int, rows: Iterable[Row], path: Path) -> Iterator[Row]:
    """The rows at the header's width. Joined files repeat the header, which is known by its heading at `key`."""
    width = len(header)
    for line, fields in rows:
        if any(fields[width:]):
            raise InputError(
                f"{path}, line {line}: {len(fields)} fields under {width} headings. "
                "Put quotes around a field that holds the delimiter."
            )
        fields = fields[:width] + [""] * (width - len(fields))
        if not header[key] or column_name(fields[key]) != header[key]:
            yield line, fields
        elif [column_name(field) for field in fields] != header:
            raise InputError(f"{path}, line {line}: a second header differs from the first.")


def position(header: list[str], column: str, path: Path) -> int:
    if header.count(column) > 1:
        raise InputError(f"{path} has more than one column called {column}.")
    return header.index(column)
