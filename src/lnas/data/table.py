"""Looking architectures up in a benchmark, in place of training them."""

import copy
import re
from collections.abc import Iterator
from pathlib import Path

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, suggest
from lnas.core.task import Task
from lnas.data.nats import Nats
from lnas.data.sheet import Sheet, column_name

_SHAPES = {"cifar100": (32, 100), "imagenet16": (16, 120)}
_TEST = re.compile(r"(?<!la)(?<!fas)test")
_VALID = re.compile(r"(?<![a-z])val(idation|id)?(?![a-z])")


class Table:
    """One column of NATS-Bench's `-simple` folder or of a CSV, as a metric from 0 to 1 where higher is better."""

    def __init__(self, path: Path | str, score: str) -> None:
        self.path = Path(path).expanduser()
        if not self.path.exists():
            raise InputError(f"The table {self.path} does not exist.")
        self._source = Nats(self.path) if self.path.is_dir() else Sheet(self.path)
        self._choose(score)

    def column(self, name: str) -> "Table":
        """The table of another column, without reading the file again."""
        other = copy.copy(self)
        other._choose(name)
        return other

    def __len__(self) -> int:
        return len(self._cells)

    def __contains__(self, architecture: Architecture) -> bool:
        return str(architecture) in self._cells

    def __iter__(self) -> Iterator[Architecture]:
        return map(Architecture.parse, self._cells)

    @property
    def columns(self) -> list[str]:
        return list(self._source.columns)

    @property
    def architectures(self) -> list[Architecture]:
        """Those that have a score, in the file's order."""
        return list(self)

    @property
    def space(self) -> str:
        return next(iter(self)).space

    @property
    def task(self) -> Task:
        """What sizes are counted on when no images are read: the data set in the column's name, or else CIFAR-10."""
        side, classes = next((shape for name, shape in _SHAPES.items() if name in self.name), (32, 10))
        return Task((3, side, side), tuple(map(str, range(classes))))

    def score(self, architecture: Architecture) -> float:
        return self._source.value(str(architecture), self.name)

    def report(self, architecture: Architecture) -> dict[str, float]:
        """`valid`; `test` if `test_name` has a value; and for a CSV the `rank` by score, where 1 is the best."""
        cell = str(architecture)
        report = {"valid": self.score(architecture)}
        if self.test_name and (self._tested is None or cell in self._tested):
            report["test"] = self._source.value(cell, self.test_name)
        if (rank := self._source.rank(cell, self.name)) is not None:
            report["rank"] = rank
        return report

    def fingerprint(self) -> str:
        return self._source.fingerprint(self.name)

    def _choose(self, score: str) -> None:
        name, columns = column_name(score), self.columns
        allowed = [column for column in columns if not _TEST.search(column)]
        if name not in columns:
            raise InputError(f"{self.path} has no score column called {score}. {suggest(name, allowed)}")
        if name not in allowed:
            raise InputError(
                f"{score} is a test column, which is only for reporting: a search must not see it. "
                + suggest(_TEST.sub("valid", name), allowed)
            )
        self.name = name
        self.test_name = _matching_test(name, [column for column in columns if column not in allowed])
        self._cells = dict.fromkeys(self._source.cells(name))
        if not self._cells:
            raise InputError(f"{self.path} has no values in the column {name}.")
        self._tested: set[str] | None = None
        if isinstance(self._source, Sheet):
            # Converting both columns now reports a bad value before the search, not after it.
            self._tested = set(self._source.cells(self.test_name)) if self.test_name else None


def _matching_test(score: str, tests: list[str]) -> str | None:
    """The score's name with "test" for "valid", or else the only test column of the same data set."""
    if (twin := _VALID.sub("test", score)) in tests:
        return twin
    related = [test for test in tests if score.startswith(_TEST.split(test)[0])]
    return related[0] if len(related) == 1 else None
