"""Targets in a CSV file that are not one class: several marked columns, a list of tags, or numbers."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lnas.core.errors import InputError
from lnas.core.task import Kind
from lnas.data.csvfile import column_name
from lnas.data.labelfile import NO, YES, LabelFile
from lnas.data.stratify import listing
from lnas.data.targets import TaskSetting, kind_of

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_TAGS = re.compile(r"(.*_)?(tags?|labels?|genres?|findings?|categories|classes|attributes?)(_.*)?")
_BOOKKEEPING = re.compile(r"(.*_)?(id|index|row|k?fold)|unnamed_\d+")
_SEPARATORS = ("|", ";", ",", " ")


@dataclass(frozen=True)
class Columns:
    """Which columns hold the targets."""

    kind: Kind
    titles: tuple[str, ...]
    separator: str | None = None
    """Between the tags in a field of the only column. None where each column is an output."""

    def read(self, table: LabelFile) -> list[dict[str, float]]:
        """Each row's outputs by name. A tag that a row lacks is left out."""
        if self.separator is not None:
            return [dict.fromkeys(_tags(text, self.separator), 1.0) for text in table.texts(self.titles[0])]
        convert = _numbers if self.kind == "regression" else _marks
        columns = [convert(table, title) for title in self.titles]
        return [dict(zip(self.titles, row, strict=True)) for row in zip(*columns, strict=True)]


def choose_columns(table: LabelFile, chosen: Sequence[str], task: TaskSetting) -> Columns | None:
    """None where each image has one class. `chosen` is `data.label_column`."""
    if task == "single_label":
        return None
    for name in chosen:
        table.column(name)  # Refuses one that does not exist.
    names = [column_name(name) for name in chosen]
    columns: Columns | None
    if task == "regression":
        columns = _regression(table, names or _numeric_targets(table))
    elif task == "multi_label":
        columns = _multi_label(table, names)
    else:
        columns = _inferred(table, names)
    if columns:
        log.info(f"Targets for data.task={columns.kind} from the columns {listing(columns.titles)}")
    return columns


def may_hold_targets(table: LabelFile) -> bool:
    """Whether it has tags, marks or numbers, where no column looks like classes."""
    return bool(_tag_columns(table) or _numeric_columns(table) or len(_mark_columns(table)) > 1)


def _inferred(table: LabelFile, chosen: list[str]) -> Columns | None:
    likely = chosen or table.label_columns()
    is_certain = bool(chosen) or (len(likely) == 1 and table.is_headed_as_label(likely[0]))
    if not is_certain and len(tags := _tag_columns(table)) == 1:
        return _tagged(table, tags[0])
    marks = [name for name in _mark_columns(table) if not is_certain or name in likely]
    if len(marks) > 1 and set(likely) <= set(marks):
        is_one_hot = all(sum(row) == 1 for row in zip(*(_marks(table, name) for name in marks), strict=True))
        return None if is_one_hot else Columns("multi_label", _titles(table, marks))
    if len(likely) == 1 and not _is_numeric(table, likely[0]):
        return _tagged(table, likely[0]) if _separator(table.texts(likely[0])) else None
    numeric = _numeric_columns(table) if not is_certain else [name for name in likely if _is_numeric(table, name)]
    if not numeric or not set(likely) <= set(numeric):
        return None
    if len(chosen) > 1:
        return _regression(table, chosen)
    if len(likely) > 1 and any(name in marks for name in likely):
        return None
    if all(_is_quantity(table, name) for name in likely or numeric):
        return _regression(table, numeric)
    return None


def _multi_label(table: LabelFile, chosen: list[str]) -> Columns:
    names = chosen or _tag_columns(table)[:1] or _mark_columns(table) or table.label_columns()
    if len(names) == 1 and names[0] not in _mark_columns(table):
        return _tagged(table, names[0])
    if not names or (not chosen and not set(names) <= set(_mark_columns(table))):
        raise _undecided(table, "the labels")
    return Columns("multi_label", _titles(table, names))


def _regression(table: LabelFile, names: list[str]) -> Columns:
    if not names:
        raise _undecided(table, "the numbers")
    return Columns("regression", _titles(table, names))


def _tagged(table: LabelFile, name: str) -> Columns:
    """Spaces separate only where nothing else does and they evidently do: a tag may be two words."""
    texts = table.texts(name)
    present = (mark for mark in _SEPARATORS[:-1] if any(mark in text for text in texts))
    return Columns("multi_label", _titles(table, [name]), _separator(texts) or next(present, "|"))


def _undecided(table: LabelFile, what: str) -> InputError:
    names = listing(table.other_columns())
    return InputError(f"{table.path} does not show which columns hold {what}. Set data.label_column, from {names}.")


def _titles(table: LabelFile, names: Sequence[str]) -> tuple[str, ...]:
    return tuple(table.titles[table.header.index(name)] for name in names)


def _free_columns(table: LabelFile) -> list[str]:
    group = table.group_column(None)
    return [name for name in table.other_columns() if name != group and not _BOOKKEEPING.fullmatch(name)]


def _tag_columns(table: LabelFile) -> list[str]:
    """Those with such a heading, or the only column."""
    names = _free_columns(table)
    headed = [name for name in names if len(names) == 1 or _TAGS.fullmatch(name)]
    return [name for name in headed if not _is_numeric(table, name) and _separator(table.texts(name))]


def _separator(texts: Sequence[str]) -> str | None:
    """What the fields are lists of tags by, if they are. Tags recombine, and the words of a class's name do not."""
    fields = set(texts) - {""}
    for mark in _SEPARATORS:
        lists = {frozenset(_tags(field, mark)) for field in fields}
        if all(len(tags) < 2 for tags in lists):
            continue
        uses = Counter(tag for tags in lists for tag in tags)
        shared = {tag for tag, count in uses.items() if count > 1}
        if mark in "|;" or all(field.startswith("[") for field in fields):
            return mark if shared else None
        # Names have commas and spaces too: "big cat" and "big dog" share a word, but neither word stands alone.
        if len(lists) > len(uses) and any(frozenset([tag]) in lists for tag in shared):
            return mark
    return None


def _tags(text: str, separator: str) -> list[str]:
    """Also from a Python list, as pandas saves one."""
    if text.startswith(("[", "{")) and text.endswith(("]", "}")):
        text = text[1:-1]
    return [tag for part in text.split(separator) if (tag := part.strip().strip("'\""))]


def _mark_columns(table: LabelFile) -> list[str]:
    found = {name: {value.lower() for value in table.column(name)} for name in _free_columns(table)}
    return [name for name, values in found.items() if values <= YES | NO | {""} and values & YES and len(values) > 1]


def _marks(table: LabelFile, name: str) -> list[float]:
    """An empty field means no only in a column that never says no."""
    values = [value.lower() for value in table.column(name)]
    allowed = YES | (NO if NO & set(values) else {""})
    for (line, _, _), value in zip(table.rows, values, strict=True):
        if value not in allowed:
            raise InputError(f"{table.path}, line {line}: {name} is {value or 'blank'}, not 0 or 1.")
    return [float(value in YES) for value in values]


def _is_numeric(table: LabelFile, name: str) -> bool:
    """A few slips do not make it text, so that they can be named."""
    texts = [text for text in table.texts(name) if text]
    numbers = [bool(_NUMBER.fullmatch(text)) for text in texts]
    return bool(texts) and sum(numbers) >= 0.9 * len(texts) and not any(text.count(",") > 1 for text in texts)


def _numeric_columns(table: LabelFile) -> list[str]:
    return [name for name in _free_columns(table) if _is_numeric(table, name) and len(set(table.column(name))) > 1]


def _numeric_targets(table: LabelFile) -> list[str]:
    numeric = _numeric_columns(table)
    return [name for name in numeric if table.is_headed_as_label(name)] or numeric


def _is_quantity(table: LabelFile, name: str) -> bool:
    numbers = [float(text.replace(",", ".")) for text in table.texts(name) if _NUMBER.fullmatch(text)]
    return kind_of(np.array(numbers), f"The column {name} of {table.path}") == "regression"


def _numbers(table: LabelFile, name: str) -> list[float]:
    texts = table.texts(name)
    with_commas = [text for text in texts if "," in text]
    if with_commas and all(map(_THOUSANDS.fullmatch, with_commas)):
        raise InputError(f"{table.path}: the comma in {with_commas[0]} may mark thousands. Save {name} without it.")
    for (line, _, _), text in zip(table.rows, texts, strict=True):
        if not _NUMBER.fullmatch(text):
            problem = f"{name} is {text or 'blank'}, not a number"
            raise InputError(f"{table.path}, line {line}: {problem}. Correct or remove the row.")
    return [float(text.replace(",", ".")) for text in texts]
