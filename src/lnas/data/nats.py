"""NATS-Bench's topology benchmark (Dong et al. 2021) in its `-simple` form: one file for each cell."""

from pathlib import Path
from statistics import fmean

from lnas.core.errors import InputError
from lnas.data.base import digest
from lnas.data.pickles import read_pickle

# Column: (schedule, data set, split). The networks under "cifar10" also trained on the validation images.
COLUMNS = {
    "cifar10_valid_acc_200": ("200", "cifar10-valid", "x-valid"),
    "cifar10_valid_acc_12": ("12", "cifar10-valid", "x-valid"),
    "cifar10_test_acc_200": ("200", "cifar10", "ori-test"),
    "cifar100_valid_acc_200": ("200", "cifar100", "x-valid"),
    "cifar100_valid_acc_12": ("12", "cifar100", "x-valid"),
    "cifar100_test_acc_200": ("200", "cifar100", "x-test"),
    "imagenet16_valid_acc_200": ("200", "ImageNet16-120", "x-valid"),
    "imagenet16_valid_acc_12": ("12", "ImageNet16-120", "x-valid"),
    "imagenet16_test_acc_200": ("200", "ImageNet16-120", "x-test"),
}


def refuse_other_downloads(path: Path) -> None:
    """The benchmarks' single files are pickles of many gigabytes, which can only be read whole."""
    if path.suffix.lower() not in (".pbz2", ".pickle", ".pkl", ".pth", ".pt", ".tar"):
        return
    if (path.parent / "meta.pickle.pbz2").is_file():
        raise InputError(f"{path} is one file of NATS-Bench. Set evaluator.path to its folder, {path.parent}.")
    raise InputError(
        f"{path} is an archive, or a whole benchmark in one pickle, which lnas does not read. Unpack "
        "NATS-tss-v1_0-3ffb9-simple.tar, a download of https://github.com/D-X-Y/NATS-Bench with all NAS-Bench-201 "
        "cells, and set evaluator.path to that folder."
    )


class Nats:
    """A record is read when its cell is first asked for."""

    columns = tuple(COLUMNS)

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / "meta.pickle.pbz2"
        if not path.is_file():
            raise InputError(f"{folder} lacks {path.name}. Expected the folder NATS-tss-v1_0-3ffb9-simple, or a CSV.")
        meta = read_pickle(path)
        if not isinstance(meta, dict) or not meta.get("meta_archs") or "~" not in str(meta["meta_archs"][0]):
            raise InputError(f"{path} lists no NAS-Bench-201 cells. Use the topology benchmark, NATS-tss.")
        self._index: dict[str, int] = {cell: index for index, cell in enumerate(meta["meta_archs"])}
        self._records: dict[str, dict[str, float]] = {}

    def cells(self, column: str) -> list[str]:
        return [cell for cell in self._index if self._file(cell) is not None]

    def value(self, cell: str, column: str) -> float:
        if cell not in self._index:
            raise InputError(f"{self.folder} has no record of {cell}.")
        if cell not in self._records:
            self._records[cell] = self._read(cell)
        if column not in self._records[cell]:
            raise InputError(f"{self._file(cell)} has no {column} for {cell}.")
        return self._records[cell][column]

    def rank(self, cell: str, column: str) -> None:
        """A rank would take decompressing all 15,625 records."""

    def fingerprint(self, column: str) -> str:
        return digest(column, [(cell, path.stat().st_size) for cell in self._index if (path := self._file(cell))])

    def _file(self, cell: str) -> Path | None:
        path = self.folder / f"{self._index[cell]:06d}.pickle.pbz2"
        return path if path.is_file() else None

    def _read(self, cell: str) -> dict[str, float]:
        """Each column's accuracy after the last epoch, as a mean over the seeds."""
        path = self._file(cell)
        if path is None:
            raise InputError(f"{self.folder} lacks {self._index[cell]:06d}.pickle.pbz2, the record of {cell}.")
        record, values = read_pickle(path), {}
        try:
            for column, (schedule, dataset, split) in COLUMNS.items():
                if schedule not in record:
                    continue
                if record[schedule]["arch_str"] != cell:
                    raise InputError(f"{path} describes {record[schedule]['arch_str']}, but the index says {cell}.")
                runs = [run for (name, _), run in record[schedule]["all_results"].items() if name == dataset]
                found = [run["eval_acc1es"].get(f"{split}@{int(schedule) - 1}") for run in runs]
                if found and None not in found:
                    values[column] = fmean(found) / 100
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a NATS-Bench record: {error!r}.") from error
        return values
