"""A CSV file with a row for each image: which file a row means, and which column holds what."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from lnas.core.errors import InputError, suggest
from lnas.data.csvfile import Row, column_name, position, read_rows, under
from lnas.data.files import ARRAYS, PICTURES, printable
from lnas.data.layout import SPLITS, split_in
from lnas.data.stratify import listing

_KEY = re.compile(r"(image|img|file|photo|picture)?_?(name|path|id|file|filename)?s?")
_LABEL = re.compile(r"(label|class|classe|category|target|kind|type|species|breed|diagnosis|dx|y)s?_?(name|id|index)?")
# In order of preference: a patient has many lesions and studies.
_GROUPS = ("patient", "subject", "participant", "case", "video", "study", "lesion", "session", "group")
_BLANK = frozenset({"", "-", "–", "—", "?", "n/a", "#n/a"})
BLANK_WORDS = frozenset({"NA", "nan", "NaN", "null", "Null", "NULL"})
"""Programs write these for a missing value, but NA is also Namibia, and null is German for zero."""
YES = frozenset({"1", "true", "yes", "y", "x", "✓"})
NO = frozenset({"0", "-1", "false", "no", "n"})
_WHOLE = re.compile(r"(-?\d+)[.,]0+")
_SUFFIXES = tuple(PICTURES | ARRAYS)


class Index:
    """Images by the ways in which a table may name them: by a name, with or without folders and the extension."""

    def __init__(self, root: Path, paths: Sequence[Path]) -> None:
        self.root, self.paths = root, [str(path) for path in paths]
        self._named: dict[str, list[tuple[list[str], str]]] = {}
        for path in paths:
            *folders, name = _parts(str(path.relative_to(root)))
            stem = name.rpartition(".")[0]
            for key in {name, stem, stem.lstrip("0") or "0" if stem.isdigit() else stem}:
                self._named.setdefault(key, []).append((folders, str(path)))

    def find(self, text: str, split: str | None = None) -> list[str]:
        """The files that share the most folders with `text`, which may be a path on another machine."""
        *given, name = _parts(text)
        # A spreadsheet drops a number's leading zeros, and pandas adds decimals.
        found = self._named.get(name) or self._named.get(_WHOLE.sub(r"\1", name), [])

        def fit(folders: list[str], path: str) -> tuple[int, bool, bool]:
            shared = next((n for n, (a, b) in enumerate(zip(given[::-1], folders[::-1], strict=False)) if a != b), None)
            in_split = split is not None and split in map(split_in, folders)
            return min(len(given), len(folders)) if shared is None else shared, in_split, Path(path).stem in text

        fits = [fit(*entry) for entry in found] if len(found) > 1 else [(0, False, False)] * len(found)
        best = max(fits, default=None)
        return [path for (_, path), own in zip(found, fits, strict=True) if own == best]


class LabelFile:
    def __init__(self, path: Path, index: Index, rows: list[Row], first: int) -> None:
        self.path, self.split = path, split_in(path.name) or split_in(_own_folder(path, index.root))
        width = len(rows[first][1])
        self.key = _key_column(rows, first, index)
        start = _header_row(rows, first, self.key)
        if start is None:
            self.titles = [f"column {number + 1}" for number in range(width)]
        else:
            self.titles = rows[start][1]
        self.header = [column_name(title) for title in self.titles]
        body = under(self.header, self.key, rows[first if start is None else start + 1 :], path)
        self._split_column = next((name for name in ("split", "set", "subset", "usage") if name in self.header), None)
        self.rows: list[tuple[int, str, list[str]]] = []
        """Each row's line, file and fields."""
        self.faults: list[str] = []
        for line, fields in body:
            text = fields[self.key]
            found = index.find(text, self.split_of(fields))
            if len(found) == 1:
                self.rows.append((line, found[0], fields))
            elif found:
                self.faults.append(f"line {line}: {text} could be {listing(found, 3, ' or ')}. Add its folder")
            elif sum(map(bool, fields)) > 1 or text.lower().endswith(_SUFFIXES):  # A lone remark is no row.
                self.faults.append(f"line {line}: {index.root} has no image called {text!r}")

    @classmethod
    def read(cls, path: Path, index: Index, errors: str = "strict") -> "LabelFile | None":
        """None if it names no image near its top."""
        found = read_rows(path, lambda field: bool(index.find(field)), errors)
        return None if found is None else cls(path, index, *found)

    def check(self) -> None:
        if self.faults:
            count, lines = len(self.faults), listing(self.faults, 5, "\n  ")
            raise InputError(printable(f"Correct or remove {count:,} of the rows in {self.path}:\n  {lines}"))

    def split_of(self, fields: list[str]) -> str | None:
        if self._split_column:
            return split_in(fields[self.header.index(self._split_column)]) or self.split
        return self.split

    def splits(self) -> list[str | None]:
        """Of each row. A column that names some splits has to name only splits."""
        if self._split_column:
            given = self.column(self._split_column)
            odd = [(line, text) for (line, _, _), text in zip(self.rows, given, strict=True) if not split_in(text)]
            if odd and len(odd) < len(given):
                raise InputError(f"{self.path}, line {odd[0][0]}: {odd[0][1]!r} is not one of {', '.join(SPLITS)}.")
        return [self.split_of(fields) for _, _, fields in self.rows]

    def column(self, name: str) -> list[str]:
        """A value for each row, empty where it is missing."""
        if column_name(name) not in self.header:
            raise InputError(f"{self.path} has no column called {name}. {suggest(name, filter(None, self.header))}")
        place = position(self.header, column_name(name), self.path)
        values = [_value(fields[place]) for _, _, fields in self.rows]
        missing = _missing_words(values)
        return ["" if value in missing else value for value in values]

    def texts(self, name: str) -> list[str]:
        """As `column`, but as written: there, 1,0 is the class 1."""
        values, place = self.column(name), self.header.index(column_name(name))
        written = (" ".join(unicodedata.normalize("NFC", fields[place]).split()) for _, _, fields in self.rows)
        return [text if value else "" for text, value in zip(written, values, strict=True)]

    def other_columns(self) -> list[str]:
        """All but those of the files and the splits."""
        return [
            name for name in dict.fromkeys(self.header) if name not in ("", self.header[self.key], self._split_column)
        ]

    def is_headed_as_label(self, name: str) -> bool:
        return bool(_LABEL.fullmatch(name))

    def group_column(self, label: str | None) -> str | None:
        names = (f"{group}{ending}" for group in _GROUPS for ending in ("_id", "id", ""))
        taken = (label and column_name(label), self.header[self.key])
        return next((name for name in names if name in self.header and name not in taken), None)

    def label_columns(self) -> list[str]:
        """Those that could hold the classes: the ones with such a heading, or else all whose values repeat."""
        others = [name for name in self.other_columns() if len(set(self.column(name)) - {""}) > 1]
        if named := [name for name in others if self.is_headed_as_label(name)]:
            # A class's name and its number say the same.
            named.sort(key=lambda name: "".join(self.column(name)).isdigit())
            return named[:1] if all(agree(self.column(named[0]), self.column(name)) for name in named) else named
        repeating = [name for name in others if len(set(self.column(name))) <= len(self.rows) / 2]
        return [name for name in repeating if name != self.group_column(None)] or repeating

    def labels(self, chosen: Sequence[str] = ()) -> list[str]:
        """Each row's class, from one column or from several of which it marks one."""
        candidates = [column_name(name) if column_name(name) in self.header else name for name in chosen]
        candidates = candidates or self.label_columns()
        if len(candidates) == 1:
            return self.column(candidates[0])
        columns = {name: [value.lower() for value in self.column(name)] for name in candidates}
        marks = {name: values for name, values in columns.items() if set(values) <= YES | NO}
        marked = [[name for name, values in marks.items() if values[row] in YES] for row in range(len(self.rows))]
        if len(marks) > 1 and all(len(names) == 1 for names in marked):
            return [self.titles[self.header.index(names[0])] for names in marked]
        raise InputError(
            f"{self.path} does not show which column holds the classes. "
            f"Set data.label_column to one of {listing(candidates or list(filter(None, self.header)))}, "
            "or set data.task to multi_label or regression."
        )


def agree(first: Sequence[object], second: Sequence[object]) -> bool:
    """Whether two columns divide the rows in the same way."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _parts(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/").split("/")


def _value(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    whole = _WHOLE.fullmatch(text)
    return "" if text.lower() in _BLANK else whole[1] if whole else text


def _missing_words(values: Sequence[str]) -> set[str]:
    """Such a word is a class only among other words, and where it is at least half as common as they are."""
    counts = Counter(values)
    others = [count for value, count in counts.items() if value not in BLANK_WORDS and any(map(str.isalpha, value))]
    least = max(3, median(others) / 2) if others and median(others) > 1 else math.inf
    return {word for word in BLANK_WORDS if counts[word] < least}


def _own_folder(path: Path, root: Path) -> str:
    return path.parent.name if path.absolute().parent.parent == root.absolute() else ""


def _key_column(rows: list[Row], first: int, index: Index) -> int:
    """The one that names the most images. Row numbers may look like names, so an extension or a heading comes first."""
    sample = [fields for _, fields in rows[first : first + 200]]
    headings = [column_name(field) for field in rows[first - 1][1]] if first else []

    def rank(column: int) -> tuple[bool, bool, int]:
        names = {fields[column] for fields in sample if column < len(fields) and index.find(fields[column])}
        heading = headings[column] if column < len(headings) else ""
        headed = 2 * len(names) > len(sample) and bool(heading and _KEY.fullmatch(heading))
        return any(name.lower().endswith(_SUFFIXES) for name in names), headed, len(names)

    return max(reversed(range(max(map(len, sample)))), key=rank)


def _header_row(rows: list[Row], first: int, key: int) -> int | None:
    """The row above the first image's, unless rows between name images that are missing or hold units."""
    wide = [(place, fields) for place, (_, fields) in enumerate(rows[:first]) if sum(map(bool, fields)) > 1]
    above = [(place, fields[key]) for place, fields in wide if key < len(fields)]
    known = [place for place, text in above if column_name(text) and _KEY.fullmatch(column_name(text))]
    plain = [place for place, text in above if not text.lower().endswith(_SUFFIXES)]
    return next(reversed(known or plain), None)


def spellings(labels: Sequence[str]) -> dict[str, str]:
    """Each label's commonest spelling, whatever its case, its letters' width or a full stop after it."""
    usual: dict[str, str] = {}

    def key(label: str) -> str:
        word = unicodedata.normalize("NFKC", label).rstrip(".\0")
        return word.casefold() if len(word) > 1 else label  # The form of a single sign may be what makes its class.

    counts = sorted(Counter(labels).items(), key=lambda entry: (-entry[1], entry[0]))
    return {label: usual.setdefault(key(label), label) for label, _ in counts}
