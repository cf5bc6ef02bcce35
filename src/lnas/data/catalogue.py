"""Where a folder's labels and groups come from: its class folders, or CSV files beside the images."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lnas.core.errors import InputError
from lnas.data.columns import Columns, choose_columns, may_hold_targets
from lnas.data.csvfile import column_name
from lnas.data.files import find_images, hidden, kinds_in
from lnas.data.labelfile import BLANK_WORDS, Index, LabelFile, agree, spellings
from lnas.data.layout import Classes, Layout, Listing, arrange, is_container, named_splits, read_layout, subfolders
from lnas.data.stratify import listing
from lnas.data.targets import TaskSetting

log = logging.getLogger(__name__)

TABLES = (".csv", ".tsv", ".csv.gz")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".json", ".jsonl")
Off = Literal[False]


@dataclass(frozen=True)
class Catalogue:
    """A folder, and the settings that say where its labels are."""

    root: Path
    labels: Sequence[Path] | Off | None = None
    """Without them, tables are looked for in `root` and its splits."""
    columns: Sequence[str] = ()
    levels: Sequence[int] | None = None
    task: TaskSetting = "auto"
    trained: Sequence[str] = ()
    """The outputs of a model that is to be tested on the folder, which then needs no more than one class or split."""

    def read(self) -> tuple[Layout, list[LabelFile]]:
        """Also the tables that describe the images."""
        root = self.root
        if self.labels:
            if self.levels:
                raise InputError("data.level chooses among class folders, which data.labels replaces. Set only one.")
            index = _index(root)
            tables = [_given(located(path, root), index) for path in self.labels]
            return self._from_tables(tables, index), tables
        found = [] if self.labels is False else _candidates(root)
        index = _index(root) if found else Index(root, [])
        tables, others = self._describing(found, index)
        if not tables and self.columns:
            raise InputError(f"data.label_column needs a CSV file that names the images in {root}. Set data.labels.")
        needs_table = self.task in ("multi_label", "regression") and bool(tables or others)
        if not tables and others and (needs_table or not self._has_class_folders()):
            tables, others = others, []
        if not tables or self.levels:
            return self._from_folders(), tables
        if not (self.columns or needs_table) and (by_folders := _class_folders(root, tables, self._fewest)):
            return by_folders, tables
        for split in {table.split or "train" for table in tables}:
            if len(rivals := [table.path.name for table in tables if (table.split or "train") == split]) > 1:
                raise InputError(f"{listing(rivals)} in {root} could each hold the labels. Set data.labels to yours.")
        log.info(f"Labels from {listing([table.path for table in tables])}")
        return self._from_tables(tables, index, others), tables

    def _describing(self, paths: list[Path], index: Index) -> tuple[list[LabelFile], list[LabelFile]]:
        """The tables that evidently hold labels, and others whose numbers could be mere notes on the files."""
        tables, others = [], []
        for path in paths:
            if (table := _about_images(path, index)) is None:
                continue
            if _has_columns(table, self.columns) if self.columns else _has_classes(table):
                tables.append(_given(path, index))
                continue
            with suppress(InputError):
                if not self.columns and (may_hold_targets(table) or self._trained_columns(table)):
                    others.append(_given(path, index))
        return tables, others

    def _trained_columns(self, table: LabelFile) -> Sequence[str]:
        """Those called as the model's outputs, or else the only one that holds its classes."""
        if not self.trained:
            return ()
        if self.task != "single_label":
            return self.trained if _has_columns(table, self.trained) else ()
        found = {name: set(table.column(name)) - {""} for name in table.other_columns()}
        known = [name for name, values in found.items() if values and values <= set(self.trained)]
        # A column headed as the labels stays so, and has its unknown classes named.
        rivals = [name for name in table.label_columns() if table.is_headed_as_label(name) and name not in known]
        return known if len(known) == 1 and not rivals else ()

    @property
    def _fewest(self) -> int:
        return 1 if self.trained else 2

    def _has_class_folders(self) -> bool:
        try:
            return not all(map(is_container, read_layout(self.root, fewest=self._fewest).classes))
        except InputError:
            return False

    def _from_folders(self) -> Layout:
        layout = read_layout(self.root, self.levels, fewest=self._fewest)
        if self.labels is None and not self.levels:
            _require_class_names(self.root, layout.classes)
        if self.task == "multi_label":
            raise InputError(f"data.task=multi_label needs a table of labels for {self.root}. Set data.labels.")
        return _named_by_numbers(self.root, layout) if self.task == "regression" else layout

    def _from_tables(self, tables: list[LabelFile], index: Index, others: Sequence[LabelFile] = ()) -> Layout:
        """`others` have no classes, but may hold another split's numbers or tags."""
        for table in tables:
            table.check()
        first = next((table for table in tables if table.split in (None, "train")), tables[0])
        chosen = self.columns or self._trained_columns(first)
        if columns := choose_columns(first, chosen, self.task):
            splits = {table.split or "train" for table in tables}
            for other in others:
                if (other.split or "train") not in splits and _is_filled_in(other, columns.titles):
                    tables.append(other)
            return _with_targets(tables, columns, index, bool(self.trained))
        return _with_classes(tables, chosen, index, bool(self.trained))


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


def _class_folders(root: Path, tables: list[LabelFile], fewest: int) -> Layout | None:
    """None if the folders are no classes. If they may be, a table that disagrees with them is refused."""
    try:
        layout = read_layout(root, fewest=fewest)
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
            columns.append(table.labels())
        if not any(agree(classes, values) for values in columns):
            raise InputError(
                f"{table.path} and the folders {listing(layout.classes, 3)} class the images differently. "
                f"Set data.labels={table.path.relative_to(root)} for the table, or data.labels=false for the folders."
            )
    return layout


def _named_by_numbers(root: Path, layout: Layout) -> Layout:
    """Folders such as 18/ and 19/, as a quantity."""
    try:
        numbers = np.array(layout.classes).astype(np.float32)[:, None]
    except ValueError:
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        raise InputError(f"data.task=regression needs numbers: as the folders' names in {root}, or in data.labels.")
    listings = {split: Listing(paths, numbers[labels]) for split, (paths, labels) in layout.listings.items()}
    return Layout(("value",), listings, layout.warnings, "regression")


def _rows(table: LabelFile, index: Index) -> list[tuple[str, str, str]]:
    """Each row's file, its split, and its place for an error."""
    table.check()
    by_folder = {folder.name: split for folder, split in named_splits(subfolders(index.root)).items()}
    return [
        (
            path,
            split or by_folder.get(Path(path).relative_to(index.root).parts[0], "train"),
            f"{table.path}, line {line}",
        )
        for (line, path, _), split in zip(table.rows, table.splits(), strict=True)
    ]


def _with_targets(tables: list[LabelFile], columns: Columns, index: Index, for_testing: bool) -> Layout:
    rows = [(*row, own) for table in tables for row, own in zip(_rows(table, index), columns.read(table), strict=True)]
    has_tags = columns.separator is not None
    usual = spellings([name for *_, outputs in rows for name in outputs])
    found: dict[str, dict[str, dict[str, float]]] = {}
    for path, split, place, outputs in sorted(rows, key=lambda row: row[0]):
        known = found.setdefault(split, {}).setdefault(path, {} if has_tags else outputs)
        if has_tags:  # A table may also have a row for each tag.
            known.update({usual[tag]: 1.0 for tag in outputs})
        elif known != outputs:
            raise InputError(f"{place}: {path} appears again with other values. Keep one row for each image.")
    if "train" not in found and not for_testing:
        raise InputError(f"{listing([table.path for table in tables])} labels no training image. Set data.labels.")
    names = tuple(sorted(set(usual.values()))) if has_tags else columns.titles
    listings = {}
    for split, files in found.items():
        values = [[outputs.get(name, 0) for name in names] for outputs in files.values()]
        listings[split] = Listing(list(files), np.array(values, np.float32))
    warnings = _unlabelled(index, {path for path, *_ in rows})
    if untagged := [path for files in found.values() for path, outputs in files.items() if not outputs]:
        warnings.append(f"Read {len(untagged):,} empty fields as images with no tag: {listing(untagged, 3)}.")
    return Layout(names, listings, warnings, columns.kind)


def _with_classes(tables: list[LabelFile], columns: Sequence[str], index: Index, for_testing: bool) -> Layout:
    entries = [
        (path, split, label, place)
        for table in tables
        for (path, split, place), label in zip(_rows(table, index), table.labels(columns), strict=True)
        if label
    ]
    usual = spellings([label for _, _, label, _ in entries])
    found: dict[str, Classes] = {"train": {}}
    seen: dict[tuple[str, str], tuple[str, str]] = {}
    for path, split, label, place in sorted(entries):  # The order of the rows does not decide the splits.
        if (path, split) not in seen:
            found.setdefault(split, {}).setdefault(usual[label], []).append(path)
        other, first = seen.setdefault((path, split), (usual[label], place))
        if other != usual[label]:
            raise InputError(
                f"{path} is {other} in {first}, and {label} in {place}. "
                "Keep one label for each image, or set data.task=multi_label."
            )
    if for_testing:
        found = {"train": found.get("test") or found.get("valid") or found["train"]}
    if not found["train"]:
        raise InputError(f"{listing([table.path for table in tables])} labels no training image. Set data.labels.")
    warnings = []
    if merged := [f"{label} as {name}" for label, name in usual.items() if label != name]:
        warnings.append(f"Read the labels {listing(merged, 5)}.")
    if words := sorted(BLANK_WORDS & set(usual.values())):
        warnings.append(f"Read {listing(words)} as a class. If it stands for no label, empty those fields.")
    return arrange(index.root, found, warnings + _unlabelled(index, {path for path, _ in seen}))


def _unlabelled(index: Index, labelled: set[str]) -> list[str]:
    paths = sorted(set(index.paths) - labelled)
    return [f"Left out {len(paths):,} images that have no label: {listing(paths, 3)}."] if paths else []


def _index(root: Path) -> Index:
    return Index(root, find_images(root, kinds_in(root)))


def _candidates(root: Path) -> list[Path]:
    inner = subfolders(root)
    folders = [root, *(folder for folder in inner if is_container(folder.name) or len(inner) == 1)]
    paths = (path for folder in folders for path in sorted(folder.iterdir()) if path.name.lower().endswith(TABLES))
    return [path for path in paths if not hidden(path.name) and "submission" not in path.name.lower()]


def _about_images(path: Path, index: Index) -> LabelFile | None:
    """None for a table of something else, and for `lnas.predict`'s output."""
    with suppress(InputError):
        table = LabelFile.read(path, index, errors="replace")
        if table and len(table.rows) > len(table.faults) and not _is_predicted(table.header):
            return table
    return None


def _is_predicted(header: Sequence[str]) -> bool:
    return list(header[:3]) == ["file", "label", "confidence"] or header[-1].startswith(("p(", "predicted("))


def _is_filled_in(table: LabelFile, names: Sequence[str]) -> bool:
    """A list of test images may have the columns of the targets, empty or with a placeholder."""
    return _has_columns(table, names) and any(len(set(table.column(name))) > 1 for name in names)


def _has_columns(table: LabelFile, names: Sequence[str]) -> bool:
    return all(column_name(name) in table.header for name in names)


def _has_classes(table: LabelFile) -> bool:
    """A list of test images often has only other columns, so there it must be clear which holds the classes."""
    try:
        return bool(table.labels() if table.split == "test" else table.label_columns())
    except InputError:
        return False


def _given(path: Path, index: Index) -> LabelFile:
    if (table := LabelFile.read(path, index)) is None:
        raise InputError(
            f"{path} does not name the images in {index.root}. It needs a column of file names and one of labels, "
            "separated by commas, semicolons or tabs."
        )
    return table


def located(path: Path, root: Path) -> Path:
    """In the images' folder, or else from the working directory."""
    path = path.expanduser()
    if found := [place for place in (root / path, path) if place.is_file()]:
        return found[0]
    raise InputError(f"data.labels={path} is not a file, neither here nor in {root}.")
