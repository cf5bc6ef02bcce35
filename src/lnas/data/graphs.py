"""Node classification on PPI and Cora. An item is a whole graph."""

import contextlib
import io
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lnas.core.errors import InputError
from lnas.core.settings import Count, Natural
from lnas.core.task import Task
from lnas.data.base import Data, Location, configurable, digest, existing
from lnas.data.batches import Batch, Split
from lnas.data.downloads import cache, download
from lnas.data.pickles import read_pickle
from lnas.data.stratify import listing, stratify
from lnas.nn.geometric import import_geometric


class LabelledGraph(NamedTuple):
    x: Tensor
    edge_index: Tensor
    rows: Tensor
    """The nodes that this split scores."""
    labels: Tensor
    """Of `rows` alone, so that no split holds another's labels."""


class GraphSplit(Split):
    """A batch is `((x, edge_index, rows), labels)` of its graphs' disjoint union. Graphs are not augmented."""

    smallest_batch = 1

    def __init__(self, graphs: Sequence[LabelledGraph]) -> None:
        self.graphs = graphs
        self._copies: dict[torch.device, list[LabelledGraph]] = {}

    def __len__(self) -> int:
        return len(self.graphs)

    def batch(self, indices: np.ndarray, device: torch.device, rng: np.random.Generator | None = None) -> Batch:
        if device not in self._copies:
            self._copies[device] = [LabelledGraph(*(part.to(device) for part in graph)) for graph in self.graphs]
        members, offset = [], 0
        for index in indices:
            graph = self._copies[device][index]
            members.append(graph._replace(edge_index=graph.edge_index + offset, rows=graph.rows + offset))
            offset += len(graph.x)
        x, edges, rows, labels = zip(*members, strict=True)
        return (torch.cat(x), torch.cat(edges, dim=1), torch.cat(rows)), torch.cat(labels)


@configurable
class GraphData(Data):
    """A data set with published training, validation and test splits."""

    modality = "graphs"
    title: ClassVar[str]
    files: ClassVar[list[str]]

    path: Location = None
    _: KW_ONLY
    batch_size: Count = 1
    image_size: None = None
    seed: Natural = 0

    def __post_init__(self) -> None:
        Data.__init__(self, self.batch_size, self.seed)

    @abstractmethod
    def read(self, geometric: Any, raw: Path) -> list[list[LabelledGraph]]:
        """The graphs of train, valid and test. Nothing is written to `raw`, which may be read-only."""

    @abstractmethod
    def fetcher(self, geometric: Any) -> Callable[[], object]:
        """What downloads the files to `<cache>/<title>/raw`."""

    @cached_property
    def _splits(self) -> list[GraphSplit]:
        geometric = import_geometric(self.title)
        expected = f"the folder that holds {self.title}/raw"
        if self.path is None:
            download(self.title, cache(), self.fetcher(geometric), f"Set data.path to {expected}.")
        root = existing(self.path or cache(), expected)
        places = (root / self.title / "raw", root / self.title.lower() / "raw", root / "raw", root)
        raw = max(places, key=lambda place: sum((place / name).is_file() for name in self.files))
        if missing := [name for name in self.files if not (raw / name).is_file()]:
            raise InputError(f"{raw} lacks {listing(missing, 12)}. Set data.path to {expected}.")
        try:
            return [GraphSplit(graphs) for graphs in self.read(geometric, raw)]
        except Exception as error:  # The loaders check nothing, so a damaged file can raise nearly anything.
            raise InputError(f"The {self.title} files in {raw} cannot be read: {error!r}.") from error

    @cached_property
    def task(self) -> Task:
        x, _, _, labels = self._splits[0].graphs[0]
        if labels.ndim == 2:
            return Task((x.shape[1],), tuple(map(str, range(labels.shape[1]))), kind="multi_label")
        count = 1 + max(int(split.graphs[0].labels.max()) for split in self._splits[:2])
        return Task((x.shape[1],), tuple(map(str, range(count))))

    @property
    def test(self) -> GraphSplit:
        return self._splits[2]

    def holdout(self, fraction: float, subsample: float = 1.0) -> tuple[GraphSplit, GraphSplit]:
        """`subsample` takes a share of the graphs, or of each class's nodes where there is one graph."""
        train, valid, _ = self._splits
        if subsample == 1:
            return train, valid
        rng = np.random.default_rng(self.seed)
        if self.task.kind == "multi_label":
            kept, _ = stratify(np.zeros(len(train), int), np.arange(len(train)), 0, subsample, rng)
            return GraphSplit([train.graphs[index] for index in kept]), valid
        (graph,) = train.graphs
        kept, _ = stratify(graph.labels.numpy(), graph.rows.numpy(), 0, subsample, rng)
        return GraphSplit([graph._replace(rows=graph.rows[kept], labels=graph.labels[kept])]), valid

    def fingerprint(self) -> str:
        return digest(self._content, self.batch_size, self.seed)

    @cached_property
    def _content(self) -> list[str]:
        return [digest(*(part.numpy() for graph in split.graphs for part in graph)) for split in self._splits]


class Cora(GraphData):
    """One citation graph with the public split of Yang et al. 2016. Each node's features sum to 1."""

    title = "Cora"
    files: ClassVar = [f"ind.cora.{part}" for part in ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")]

    def fetcher(self, geometric: Any) -> Callable[[], object]:
        return lambda: geometric.datasets.Planetoid(str(cache()), self.title)

    def read(self, geometric: Any, raw: Path) -> list[list[LabelledGraph]]:
        # PyTorch Geometric's reader would run whatever code these pickles name.
        part = {name: read_pickle(raw / f"ind.cora.{name}") for name in ("allx", "tx", "y", "ally", "ty", "graph")}
        test = torch.from_numpy(np.loadtxt(raw / "ind.cora.test.index", np.int64))
        x = torch.from_numpy(np.concatenate([part["allx"].dense(), part["tx"].dense()])).float()
        y = torch.from_numpy(np.concatenate([part["ally"], part["ty"]]).argmax(1))
        tested = test.sort().values
        x[test], y[test] = x[tested], y[tested]
        x = geometric.transforms.NormalizeFeatures()(geometric.data.Data(x=x)).x
        edges = geometric.io.planetoid.edge_index_from_dict(part["graph"], len(y))
        train, valid = torch.arange(len(part["y"]) + 500).split([len(part["y"]), 500])
        return [[LabelledGraph(x, edges, rows, y[rows])] for rows in (train, valid, tested)]


@configurable
class Ppi(GraphData):
    """Protein interaction graphs: 20 for training, 2 for validation and 2 for testing, with 121 labels a node."""

    title = "PPI"
    files: ClassVar = [
        f"{split}_{part}"
        for split in ("train", "valid", "test")
        for part in ("feats.npy", "graph_id.npy", "graph.json", "labels.npy")
    ]

    _: KW_ONLY
    batch_size: Count = 6

    def fetcher(self, geometric: Any) -> Callable[[], object]:
        return lambda: geometric.datasets.PPI(str(cache() / self.title))

    def read(self, geometric: Any, raw: Path) -> list[list[LabelledGraph]]:
        # Processed files go to a folder of this process's own: never stale, and no rank reads another's half.
        loader = type("PPI", (geometric.datasets.PPI,), {"raw_dir": str(raw)})
        with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stderr(io.StringIO()):
            splits = [loader(scratch, split) for split in ("train", "val", "test")]
        return [[LabelledGraph(g.x, g.edge_index, torch.arange(len(g.x)), g.y) for g in split] for split in splits]
