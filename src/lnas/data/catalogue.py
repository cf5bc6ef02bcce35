"""Where a folder's labels and groups come from: its class folders, or CSV files beside the images."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from lnas.core.errors import InputError
from lnas.data.csvfile import column_name
from lnas.data.files import find_images, hidden, kinds_in
from lnas.data.labelfile import BLANK_WORDS, Index, LabelFile, agree, spellings
from lnas.data.layout import Classes, Layout, arrange, is_container, named_splits, read_layout, subfolders
from lnas.data.stratify import listing

log = logging.getLogger(__name__)

TABLES = (".csv", ".tsv", ".csv.gz")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl")
Off = Literal[False]


def catalogue(
    root: Path, labels: Sequence[Path] | Off | None, column: str | None, levels: Sequence[int] | None
) -> tuple[Layout, list[LabelFile]]:
    """Also the tables that describe the images. Without `labels`, they are looked for in `root` and its splits."""
    if labels:
        if levels:
            raise InputError("data.level chooses among class folders, which data.labels replaces. Set only one.")
        index = _index(root)
        tables = [_given(_located(path, root), index) for path in labels]
        return _from_tables(tables, column, index), tables
    tables, found = [], [] if labels is False else _candidates(root)
    if found:
        index = _index(root)
        tables = [table for path in found if (table := _describing(path, index, column))]
    if not tables and column:
        raise InputError(f"data.label_column needs a CSV file that names the images in {root}. Set data.labels.")
    if not tables or levels:
        layout = read_layout(root, levels)
        if labels is None and not levels:
            _require_class_names(root, layout.classes)
        return layout, tables
    if not column and (by_folders := _class_folders(root, tables)):
        return by_folders, tables
    for split in {table.split or "train" for table in tables}:
        if len(rivals := [table.path.name for table in tables if (table.split or "train") == split]) > 1:
            raise InputError(f"{listing(rivals)} in {root} could each hold the labels. Set data.labels to yours.")
    log.info(f"Labels from {listing([table.path for table in tables])}")
    return _from_tables(tables, column, index), tables


def groups_of(
    root: Path, paths: Sequence[str], rule: str | Off | None, tables: list[LabelFile], label: str | None
) -> dict[str, str]:
    """Each file's group, by a column, its folder or a pattern. Without a `rule`, by a column such as patient_id."""
    if rule is None and tables:
        found = tables[0].label_columns()
        rule = tables[0].group_column(label or (found[0] if len(found) == 1 else None))
        if rule:
            log.info(f"Images with the same {rule} stay in one split. data.groups=false turns that off.")
    if not rule:
        return {}
    if having := [table for table in tables if column_name(rule) in table.header]:
        rows = (pair for table in having for pair in zip(table.rows, table.column(rule), strict=True))
        return {path: group.casefold() for (_, path, _), group in rows}
    if rule == "folder":
        return {path: Path(path).parent.name for path in paths}
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise InputError(
            f"data.groups={rule} is no column, and as a regular expression it has an error: {error}."
        ) from None
    matches = {path: pattern.search(Path(path).name) for path in paths}
    if not all(matches.values()):
        matches = {path: pattern.search(Path(path).relative_to(root).as_posix()) for path in paths}
    if missed := [path for path, match in matches.items() if not match]:
        columns = f" ({listing(list(filter(None, tables[0].header)))})" if tables else ""
        raise InputError(
            f"data.groups={rule} is not `folder`, a column of the labels{columns}, or a regular expression that "
            f"matches every file: it misses {listing(missed, 3)}."
        )
    return {path: repr(match.groups() or match[0]) for path, match in matches.items() if match}


def _require_class_names(root: Path, classes: Sequence[str]) -> None:
    """Beside folders such as `images_part_1`, a table that could not be read is likely to hold the labels."""
    beside = [path.name for path in sorted(root.iterdir()) if path.name.lower().endswith(TABLES + _OTHER_TABLES)]
    if (beside := [name for name in beside if not hidden(name)]) and all(map(is_container, classes)):
        raise InputError(
            f"The folders {listing(classes, 3)} do not look like classes, and {listing(beside, 3)} gives no labels "
            "that lnas can read. Set data.labels to a UTF-8 CSV file, or data.labels=false for the folders."
        )


def _class_folders(root: Path, tables: list[LabelFile]) -> Layout | None:
    """None if the folders are no classes. If they may be, a table that disagrees with them is refused."""
    try:
        layout = read_layout(root)
    except InputError:
        return None
    folder = {path: layout.classes[n] for own in layout.listings.values() for path, n in zip(*own, strict=True)}
    described = {path for table in tables for _, path, _ in table.rows}
    if all(is_container(folder[path]) for path in described if path in folder):
        return None
    for table in tables if 2 * len(described) > len(folder) else []:
        classes = [folder.get(path) for _, path, _ in table.rows]
        columns = [table.column(name) for name in table.label_columns()]
        with suppress(InputError):
            columns.append(table.labels(None))
        if not any(agree(classes, values) for values in columns):
            raise InputError(
                f"{table.path} and the folders {listing(layout.classes, 3)} class the images differently. "
                f"Set data.labels={table.path.relative_to(root)} for the table, or data.labels=false for the folders."
            )
    return layout


def _from_tables(tables: list[LabelFile], column: str | None, index: Index) -> Layout:
    entries: list[tuple[str, str, str, str]] = []
    by_folder = {folder.name: split for folder, split in named_splits(subfolders(index.root)).items()}
    for table in tables:
        table.check()
        for (line, path, _), label, split in zip(table.rows, table.labels(column), table.splits(), strict=True):
            if re.fullmatch(r"-?\d+\.\d+", label) and not column:
                raise InputError(
                    f"{table.path}, line {line}: {label} looks like a measurement, not a class. "
                    "Set data.label_column to the column of the classes."
                )
            split = split or by_folder.get(Path(path).relative_to(index.root).parts[0], "train")
            entries += [(path, split, label, f"{table.path}, line {line}")] * bool(label)
    usual = spellings([label for _, _, label, _ in entries])
    found: dict[str, Classes] = {"train": {}}
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for path, split, label, place in sorted(entries):  # The order of the rows does not decide the splits.
        if (path, split) not in seen:
            found.setdefault(split, {}).setdefault(usual[label], []).append(path)
        other, first = seen.setdefault((path, split), (usual[label], place))
        if other != usual[label]:
            raise InputError(f"{path} is {other} in {first}, and {label} in {place}. Keep one label for each image.")
    if not found["train"]:
        raise InputError(f"{listing([table.path for table in tables])} labels no training image. Set data.labels.")
    warnings = []
    if merged := [f"{label} as {name}" for label, name in usual.items() if label != name]:
        warnings.append(f"Read the labels {listing(merged, 5)}.")
    if words := sorted(BLANK_WORDS & set(usual.values())):
        warnings.append(f"Read {listing(words)} as a class. If it stands for no label, empty those fields.")
    if unlabelled := sorted(set(index.paths) - {path for path, _ in seen}):
        warnings.append(f"Left out {len(unlabelled):,} images that have no label: {listing(unlabelled, 3)}.")
    return arrange(index.root, found, warnings)


def _index(root: Path) -> Index:
    return Index(root, find_images(root, kinds_in(root)))


def _candidates(root: Path) -> list[Path]:
    inner = subfolders(root)
    folders = [root, *(folder for folder in inner if is_container(folder.name) or len(inner) == 1)]
    paths = (path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower().endswith(TABLES))
    return [path for path in paths if not hidden(path.name) and "submission" not in path.name.lower()]


def _describing(path: Path, index: Index, column: str | None) -> LabelFile | None:
    """None for a table of something else, for a list of test images without labels, and for `lnas.predict`'s output."""
    table = None
    with suppress(InputError):
        table = LabelFile.read(path, index, errors="replace")
        if table is None or len(table.rows) <= len(table.faults) or table.header == ["file", "label", "confidence"]:
            return None
        if not (column_name(column) in table.header if column else table.label_columns()):
            return None
        if table.split == "test" and not column:
            try:
                table.labels(None)
            except InputError:
                return None
    return _given(path, index)


def _given(path: Path, index: Index) -> LabelFile:
    if (table := LabelFile.read(path, index)) is None:
        raise InputError(
            f"{path} does not name the images in {index.root}. It needs a column of file names and one of labels, "
            "separated by commas, semicolons or tabs."
        )
    return table


def _located(path: Path, root: Path) -> Path:
    """In the images' folder, or else from the working directory."""
    path = path.expanduser()
    if found := [place for place in (root / path, path) if place.is_file()]:
        return found[0]
    raise InputError(f"data.labels={path} is not a file, neither here nor in {root}.")
