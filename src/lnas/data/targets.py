"""What a user's labels mean (classes, sets of labels or numbers), and how a batch holds them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from torch import Tensor

from lnas.core.errors import InputError
from lnas.core.task import Kind
from lnas.data.files import printable
from lnas.data.stratify import listing

log = logging.getLogger(__name__)

TaskSetting = Literal["auto", "single_label", "multi_label", "regression"]
Label = bool | int | float | str

FEW_VALUES = 10
"""So few whole numbers train well as classes, even if they are grades or counts."""
SMALLEST_CLASS = 3
"""One image each for training, validation and testing."""


@dataclass(frozen=True)
class Targets:
    """A network's outputs, as the user knows them."""

    kind: Kind
    classes: tuple[str, ...]
    """The name of each output."""
    values: tuple[Label, ...] = ()
    """What stands for each output in the user's labels, if that is not its name."""

    @classmethod
    def of(cls, labels: np.ndarray, task: TaskSetting, title: str, names: Sequence[Any] = ()) -> "Targets":
        """From training labels as `as_labels` gives them. `title` is what an error calls them."""
        if task == "auto" and labels.ndim == 1 and len(names) > 1:
            task = "single_label"
        kind = kind_of(labels, title) if task == "auto" else task
        values: list[Any]
        if kind == "single_label" and labels.ndim == 1:
            values = np.unique(labels).tolist()
        else:
            values = list(range(labels[0].size))
        if len(names):
            titles = _chosen_names(values, list(names), title)
        else:
            titles = ["value"] if kind == "regression" and labels.ndim == 1 else [_text(value) for value in values]
        # Named one-hot columns have no value but their name.
        has_values = kind == "single_label" and (labels.ndim == 1 or not len(names))
        return cls(kind, tuple(map(printable, titles)), tuple(values) if has_values else ())

    def encode(self, labels: np.ndarray, title: str) -> np.ndarray:
        """int64 class numbers shaped (N,), or else float32 shaped (N, outputs)."""
        if self.kind == "single_label" and labels.ndim == 1:
            return self._class_numbers(labels, title)
        rows = labels.reshape(len(labels), -1)
        if rows.dtype.kind not in "buif" or rows.shape[1] != len(self.classes):
            raise InputError(
                f"{title} is {labels.dtype} shaped {labels.shape}, but data.task={self.kind} needs numbers "
                f"shaped ({len(labels)}, {len(self.classes)})."
            )
        if self.kind == "regression":
            if np.abs(rows).max() > np.finfo(np.float32).max:
                raise InputError(f"{title} holds numbers too large for float32. Give them in a larger unit.")
            return rows.astype(np.float32)
        if not _are_marks(rows):
            raise InputError(f"{title} holds numbers other than 0 and 1. For quantities, set data.task=regression.")
        if self.kind == "multi_label":
            return (rows > 0).astype(np.float32)
        if not _is_one_hot(rows):
            raise InputError(f"{title} does not mark one class per image. For several, set data.task=multi_label.")
        return rows.argmax(1).astype(np.int64)

    def _class_numbers(self, labels: np.ndarray, title: str) -> np.ndarray:
        distinct, places = np.unique(labels, return_inverse=True)
        numbers: dict[Label, int] = {name.casefold(): number for number, name in enumerate(self.classes)}
        # A value comes before a name, and a name before another spelling of it.
        for keys in (map(_text, self.values), self.classes, self.values):
            numbers.update((key, number) for number, key in enumerate(keys))
        if not self.values and not any(map(str.isdigit, self.classes)):
            numbers.update((number, number) for number in range(len(self.classes)))

        def number_of(label: Label) -> int | None:
            return next(
                (numbers[key] for key in (label, _text(label), _text(label).casefold()) if key in numbers), None
            )

        found = [number_of(label) for label in distinct.tolist()]
        if unknown := [_text(label) for label, own in zip(distinct.tolist(), found, strict=True) if own is None]:
            raise InputError(f"{title} has classes that the training set lacks: {listing(unknown)}.")
        return np.array(found, np.int64)[places]


def as_array(values: Any) -> np.ndarray:
    """Without a copy where NumPy can share the memory. Raises ValueError if the items differ in shape."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        # NumPy has no bfloat16.
        return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()
    if isinstance(values, list | tuple) and len(values) and isinstance(values[0], Tensor | list | tuple):
        return np.asarray([as_array(value) for value in values])
    return np.asarray(values)


def as_labels(given: Any, title: str, count: int) -> np.ndarray:
    """Numbers or text shaped (count,), or numbers shaped (count, outputs), with none missing."""
    expected = f"Expected a label or a row of numbers per image: ({count},) or ({count}, outputs)."
    try:
        # NumPy would turn a NaN among texts into the word.
        is_flat = isinstance(given, list | tuple) and any(isinstance(label, str) for label in given)
        labels = np.array(given, object) if is_flat else as_array(given)
        if labels.dtype.hasobject or labels.dtype.kind == "T":
            _require_all(np.array([_is_missing(label) for label in labels.flat]).reshape(labels.shape), title)
            labels = as_array(labels.tolist())
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The rows of {title} differ in length. {expected}") from error
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8", "replace")
    kinds = {1: "buifU", 2: "buif"}.get(labels.ndim, "")
    if labels.dtype.kind not in kinds or len(labels) != count or not labels.size:
        raise InputError(f"{title} is shaped {labels.shape}, of {labels.dtype}. {expected}")
    _require_all(np.char.strip(labels) == "" if labels.dtype.kind == "U" else ~np.isfinite(labels), title)
    return labels


def column_names(labels: Any) -> list[str] | None:
    """Of a data frame. One column of classes names none of them."""
    columns = list(getattr(labels, "columns", ()))
    return [printable(str(column)) for column in columns] if len(columns) > 1 else None


def in_order(labels: Any, names: Sequence[str]) -> Any:
    """A data frame's columns by their names. One that has none of those, like an array, is taken as it stands."""
    columns = column_names(labels) or []
    if not set(columns) & set(names):
        return labels
    if missing := [name for name in names if name not in columns]:
        raise InputError(f"The labels lack the columns {listing(missing)}.")
    return as_array(labels)[:, [columns.index(name) for name in names]]


def kind_of(labels: np.ndarray, title: str) -> Kind:
    """What `data.task=auto` takes the labels for."""
    if labels.ndim == 2:
        if not _are_marks(labels):
            return "regression"
        return "single_label" if _is_one_hot(labels) else "multi_label"
    if labels.dtype.kind in "bU":
        return "single_label"
    if (labels != labels.round()).any():
        return "regression"
    return _kind_of_whole_numbers(labels, title)


def _kind_of_whole_numbers(labels: np.ndarray, title: str) -> Kind:
    """Classes are numbered from 0 or 1, or have scattered codes, and each was collected on purpose, so it repeats.

    A quantity starts anywhere, fills its range, and has values that occur once or twice.
    """
    values, counts = np.unique(labels.astype(np.float64), return_counts=True)
    if len(values) <= FEW_VALUES:
        return "single_label"
    steps = np.diff(values)
    numbered = values[0] in (0, 1)
    fills_range = np.mean(steps == steps.min()) >= 0.5
    least, most = int(counts.min()), int(counts.max())
    balanced = least > 1 and most - least <= max(1, least // 10)
    rare = np.mean(counts < SMALLEST_CLASS)
    found = f"{title} holds {len(values):,} whole numbers from {values[0]:.0f} to {values[-1]:.0f}"
    if balanced:
        return "single_label"
    if (numbered and steps.max() == 1) or (not rare and (numbered or not fills_range)):
        log.info(f"{found}, which are read as classes. For a quantity, set data.task=regression.")
        return "single_label"
    if not numbered and len(values) > 2 * FEW_VALUES and rare >= (0.1 if fills_range else 0.75):
        log.info(f"{found}, too rare for classes, which are read as a quantity.")
        return "regression"
    raise InputError(
        f"{found}, which could be classes or a quantity. Set data.task=single_label or data.task=regression. "
        "A dataset of your own can also give class numbers from 0, or a quantity as floats."
    )


def _chosen_names(values: list[Any], names: list[Any], title: str) -> list[str]:
    """Labels that are among the names name themselves. Others index the names, or take them in sorted order."""
    if set(values) <= set(names):
        return [_text(value) for value in values]
    if len(set(names)) == len(values) == len(names):
        return [str(name) for name in names]
    if set(values) < set(range(len(names))) and len(values) > 1:
        return [str(names[int(value)]) for value in values]
    raise InputError(f"classes has {len(set(names))} distinct names, but {title} needs {len(values)}.")


def _text(label: Label) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _are_marks(rows: np.ndarray) -> bool:
    """CelebA writes -1 for no."""
    return any(((rows == no) | (rows == 1)).all() for no in (0, -1))


def _is_one_hot(rows: np.ndarray) -> bool:
    return bool(((rows > 0).sum(1) == 1).all())


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or (isinstance(label, float) and np.isnan(label))


def _require_all(missing: np.ndarray, title: str) -> None:
    if missing.any():
        images = np.unique(np.argwhere(np.atleast_1d(missing))[:, 0]).tolist()
        raise InputError(f"{title} is blank, NaN or infinite for image {listing(images, 5)}. Label or remove each.")
