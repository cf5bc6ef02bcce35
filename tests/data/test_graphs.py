import pickle
import sys

import numpy as np
import pytest
import samples
import torch

from lnas.core.errors import InputError
from lnas.data.batches import CPU, Batches
from lnas.data.graphs import Cora, Ppi
from lnas.nn.geometric import import_geometric

geometric = import_geometric("This test")


def test_ppi_batches_are_pytorch_geometrics(tmp_path):
    data = Ppi(samples.write_ppi(tmp_path))
    train, valid = data.holdout(0.5)
    assert (len(train), len(valid), len(data.test), len(data.holdout(0.5, 0.25)[0])) == (20, 2, 2, 5)
    assert (data.task.shape, len(data.task.classes), data.task.kind) == ((50,), 121, "multi_label")
    assert data.fingerprint() == "9db0fdc135d9594ffa171c793a9df266"
    assert [path.name for path in (tmp_path / "PPI").iterdir()] == ["raw"]
    (x, edges, rows), labels = train.batch(np.array([3, 1]), CPU)
    expected = geometric.data.Batch.from_data_list(list(geometric.datasets.PPI(str(tmp_path / "PPI"))[[3, 1]]))
    torch.testing.assert_close((x, edges, labels), (expected.x, expected.edge_index, expected.y))
    assert rows.tolist() == list(range(24))


def test_cora_has_one_graph_with_other_rows_in_each_split(tmp_path):
    data = Cora(samples.write_cora(tmp_path))
    assert (data.task.shape, data.task.classes) == ((12,), ("0", "1", "2"))
    for split, nodes in zip((*data.holdout(0.5), data.test), (range(30), range(30, 530), range(530, 590)), strict=True):
        (((x, _, rows), labels),) = Batches(split, 1, train=True, rank=1, world=2)
        assert rows.tolist() == list(nodes) and torch.equal(labels, rows % 3) and x[rows, labels].all()
        torch.testing.assert_close(x.sum(1), torch.ones(590))
    assert data.holdout(0, 0.5)[0].batch(np.array([0]), CPU)[1].bincount().tolist() == [5, 5, 5]
    assert data.fingerprint() == Cora(tmp_path / "Cora" / "raw").fingerprint() == "6a3112d28b85028a77354ae1629bd80e"


def test_cora_is_pytorch_geometrics_but_runs_no_code_from_its_pickles(tmp_path):
    (x, edges, _), _ = Cora(samples.write_cora(tmp_path)).test.batch(np.array([0]), CPU)
    expected = geometric.datasets.Planetoid(str(tmp_path), "Cora", transform=geometric.transforms.NormalizeFeatures())
    torch.testing.assert_close((x, edges), (expected[0].x, expected[0].edge_index), rtol=0, atol=0)
    (tmp_path / "Cora" / "raw" / "ind.cora.graph").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match="only containers and arrays are allowed"):
        Cora(tmp_path).fingerprint()


def test_damaged_and_missing_files_are_named(tmp_path):
    path = samples.write_cora(tmp_path) / "Cora" / "raw" / "ind.cora.ty"
    path.write_bytes(b"")
    with pytest.raises(InputError, match="cannot be read"):
        Cora(tmp_path).fingerprint()
    path.unlink()
    with pytest.raises(InputError, match=r"lacks ind\.cora\.ty\."):
        Cora(tmp_path).fingerprint()


def test_without_a_path_the_files_are_downloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(geometric.datasets, "Planetoid", lambda root, name: samples.write_cora(root))
    assert Cora().task.shape == (12,)


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch_geometric", None)
    with pytest.raises(InputError, match="`graph` extra"):
        Ppi(tmp_path).fingerprint()
