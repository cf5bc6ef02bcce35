"""Where a DARTS cell would stand among the random cells of a table, which need not hold it. No search uses this."""

from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline

from lnas.core.architecture import Architecture
from lnas.data.table import Table


class Percentile:
    """By a ridge regression on how often each cell type has each operation, on its inputs and within it."""

    def __init__(self, path: Path) -> None:
        table = Table(path, "valid_acc")
        cells = table.architectures
        self.model = make_pipeline(DictVectorizer(sparse=False), RidgeCV())
        self.model.fit([_counts(cell) for cell in cells], [table.score(cell) for cell in cells])
        self.predicted = self.model.predict([_counts(cell) for cell in cells])

    def __call__(self, cell: Architecture) -> float:
        return 100 * float(np.mean(self.predicted < self.model.predict([_counts(cell)])))


def _counts(cell: Architecture) -> Counter[str]:
    return Counter(f"{edge.group} {edge.source < 2} {edge.operation}" for edge in cell.edges)
