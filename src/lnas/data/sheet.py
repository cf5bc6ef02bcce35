"""A CSV of architectures and their scores, as a script or a spreadsheet saves it."""

import csv
import gzip
import logging
import re
import zlib
from pathlib import Path

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.data.base import digest

log = logging.getLogger(__name__)

# Text that is already what `str(Architecture)` gives. Parsing all of NAS-Bench-201 would take longer than reading it.
_CANONICAL = re.compile(r"\|{0}0\|\+\|{0}0\|{0}1\|\+\|{0}0\|{0}1\|{0}2\|".format("[a-z0-9_]+~"))
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_BLANK = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"})


def column_name(text: str) -> str:
    """Letter case, spacing and a unit of percent do not tell columns apart."""
    return re.sub(r"[\W_]+", "_", text.lower()).strip("_")


class Sheet:
    """The whole file is in memory. A column is converted and checked when it is first used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
                lines = file.readlines()
            self._read(lines)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
        except (OSError, EOFError, zlib.error, csv.Error) as error:
            raise InputError(f"{path} cannot be read: {error}.") from error
        self._values: dict[str, dict[str, float]] = {}

    def cells(self, column: str) -> list[str]:
        return list(self._column(column))

    def value(self, cell: str, column: str) -> float:
        values = self._column(column)
        if cell in values:
            return values[cell]
        for line, other, _ in self._rows:
            if other == cell:
                raise InputError(f"{self.path}, line {line}: {column} is empty for {cell}.")
        raise InputError(f"{self.path} has no row for {cell}.")

    def rank(self, cell: str, column: str) -> int:
        own = self.value(cell, column)
        return 1 + sum(value > own for value in self._column(column).values())

    def fingerprint(self, column: str) -> str:
        return digest(column, list(self._column(column).items()))

    def _read(self, lines: list[str]) -> None:
        start, delimiter, self._header = self._find_header(lines)
        self.columns = tuple(name for name in self._header if name not in ("", "arch"))
        width, arch = len(self._header), self._position("arch")
        self._rows: list[tuple[int, str, list[str]]] = []
        reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            line = start + 1 + reader.line_num
            if not any(map(str.strip, row)):
                continue
            if any(map(str.strip, row[width:])):
                raise InputError(
                    f"{self.path}, line {line}: {len(row)} fields under {width} headings. "
                    f"Put quotes around a field that holds {delimiter!r}."
                )
            row += [""] * (width - len(row))
            cell = row[arch].strip()
            if not cell:
                raise InputError(f"{self.path}, line {line}: arch is empty. Remove rows of totals, units and notes.")
            if not _CANONICAL.fullmatch(cell):
                if column_name(cell) == "arch":  # Joined files repeat the header.
                    if [column_name(name) for name in row[:width]] != self._header:
                        raise InputError(f"{self.path}, line {line}: a second header differs from the first.")
                    continue
                try:
                    cell = str(Architecture.parse(cell))
                except InputError as error:
                    raise InputError(f"{self.path}, line {line}, column arch: {error}") from error
            self._rows.append((line, cell, row))

    def _find_header(self, lines: list[str]) -> tuple[int, str, list[str]]:
        """The first line with a field called arch. It also tells the delimiter; titles above it are skipped."""
        for number, line in enumerate(lines[:50]):
            for delimiter in ",;\t":
                fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                names = [column_name(field) for field in fields]
                if "arch" in names and len(names) > 1:
                    return number, delimiter, names
        raise InputError(
            f"{self.path} has no header with a column called arch and a column of scores, "
            "separated by commas, semicolons or tabs."
        )

    def _position(self, column: str) -> int:
        if self._header.count(column) > 1:
            raise InputError(f"{self.path} has more than one column called {column}.")
        return self._header.index(column)

    def _column(self, column: str) -> dict[str, float]:
        if column in self._values:
            return self._values[column]
        position, percent = self._position(column), False
        values: dict[str, float] = {}
        for line, cell, row in self._rows:
            text = row[position].strip().lower()
            if text in _BLANK:
                continue
            # No metric reaches a thousand, so a comma can only be the decimal mark.
            number = text.removesuffix("%").strip()
            if not _NUMBER.fullmatch(number) or (value := float(number.replace(",", "."))) > 100:
                raise InputError(
                    f"{self.path}, line {line}: {column} is {row[position]!r}, not a metric from 0 to 1 or to 100 %."
                )
            if values.setdefault(cell, value) != value:
                raise InputError(f"{self.path}, line {line}: {cell} appears again with another {column}. Keep one.")
            percent = percent or value > 1 or number != text
        if blank := [line for line, cell, _ in self._rows if cell not in values]:
            log.warning(f"{self.path}: {column} is empty in {len(blank):,} rows, first in line {blank[0]}.")
        self._values[column] = {cell: value / 100 for cell, value in values.items()} if percent else values
        return self._values[column]
