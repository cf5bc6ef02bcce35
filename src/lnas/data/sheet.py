"""A CSV of architectures and their scores, as a script or a spreadsheet saves it."""

import logging
import re
from pathlib import Path

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.units import MILLISECONDS
from lnas.data.base import digest
from lnas.data.csvfile import column_name, position, read_rows, under
from lnas.data.nats import refuse_other_downloads

log = logging.getLogger(__name__)

# Text that is already what `str(Architecture)` gives. Parsing all of NAS-Bench-201 would take longer than reading it.
_CANONICAL = re.compile(r"\|{0}0\|\+\|{0}0\|{0}1\|\+\|{0}0\|{0}1\|{0}2\|".format("[a-z0-9_]+~"))
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")
_BLANK = frozenset({"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none"})


class Sheet:
    """The whole file is in memory. A column is converted and checked when it is first used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        refuse_other_downloads(path)
        self._read()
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

    def milliseconds(self, column: str | None) -> dict[str, float]:
        """Of that column, or else of the only one, or of the only one that is called a latency."""
        latencies = [name for name in self.columns if "latency" in name] or self.columns
        name = column_name(column) if column else latencies[0] if len(latencies) == 1 else None
        if name not in self.columns:
            raise InputError(f"Set budget.column to one of the columns of {self.path}: {', '.join(latencies)}.")
        assert name
        unit = next((suffix for suffix in ("us", "µs", "s") if name.endswith(f"_{suffix}")), "")
        place, values = position(self._header, name, self.path), dict[str, float]()
        for line, cell, row in self._rows:
            if (text := row[place].lower()) in (*_BLANK, "-1", "-1.0"):  # HW-NAS-Bench's mark of a failed measurement.
                continue
            try:
                if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
                    raise ValueError("its comma may mark thousands or decimals. Write it without one")
                value = MILLISECONDS.read(text.replace(",", ".") + unit * text[-1].isdigit())
            except ValueError as error:
                raise InputError(f"{self.path}, line {line}: {name} is {row[place]!r}: {error}.") from None
            values[cell] = max(value, values.get(cell, 0))  # Of repeated measurements, the slowest is the safe one.
        return values

    def _read(self) -> None:
        found = read_rows(self.path, lambda field: column_name(field) == "arch")
        if found is None:
            raise InputError(
                f"{self.path} has no header with a column called arch and a column of scores, "
                "separated by commas, semicolons or tabs."
            )
        rows, start = found
        self._header = [column_name(field) for field in rows[start][1]]
        self.columns = tuple(name for name in self._header if name not in ("", "arch"))
        arch = position(self._header, "arch", self.path)
        self._rows: list[tuple[int, str, list[str]]] = []
        for line, row in under(self._header, arch, rows[start + 1 :], self.path):
            if not (cell := row[arch]):
                raise InputError(f"{self.path}, line {line}: arch is empty. Remove rows of totals, units and notes.")
            if not _CANONICAL.fullmatch(cell):
                try:
                    cell = str(Architecture.parse(cell))
                except InputError as error:
                    raise InputError(f"{self.path}, line {line}, column arch: {error}") from error
            self._rows.append((line, cell, row))

    def _column(self, column: str) -> dict[str, float]:
        if column in self._values:
            return self._values[column]
        place, percent = position(self._header, column, self.path), False
        values: dict[str, float] = {}
        for line, cell, row in self._rows:
            text = row[place].lower()
            if text in _BLANK:
                continue
            # No metric reaches a thousand, so a comma can only be the decimal mark.
            number = text.removesuffix("%").strip()
            if not _NUMBER.fullmatch(number) or (value := float(number.replace(",", "."))) > 100:
                raise InputError(
                    f"{self.path}, line {line}: {column} is {row[place]!r}, not a metric from 0 to 1 or to 100 %."
                )
            if values.setdefault(cell, value) != value:
                raise InputError(f"{self.path}, line {line}: {cell} appears again with another {column}. Keep one.")
            percent = percent or value > 1 or number != text
        if blank := [line for line, cell, _ in self._rows if cell not in values]:
            log.warning(f"{self.path}: {column} is empty in {len(blank):,} rows, first in line {blank[0]}.")
        self._values[column] = {cell: value / 100 for cell, value in values.items()} if percent else values
        return self._values[column]
