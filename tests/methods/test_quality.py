import json
import sys

import numpy as np
import pytest
import samples

from lnas.benchmark import quality
from lnas.benchmark.percentile import Percentile
from lnas.core.statistics import difference
from lnas.spaces.darts import DartsSpace


def test_the_benchmark_reports_each_arms_own_runs(tmp_path, monkeypatch, capsys):
    data = f"data=npz data.path={samples.write_npz(tmp_path / 'a.npz')} space.blocks=1 compile=false"
    arguments = f"{tmp_path} {samples.TINY} {data} retrain.subsample=1 --seeds 2 --random 2"
    monkeypatch.setattr(sys, "argv", ["quality", *arguments.split()])
    quality.main()
    rows = {line.split("|")[1].strip(): line.split("|")[2:] for line in capsys.readouterr().out.splitlines()[2:]}
    assert list(rows) == ["The search", "Random", "darts_v2", "First-order DARTS"]
    for arm, row in zip(("search", "random", "darts_v2", "darts"), rows.values(), strict=True):
        tests = [json.loads(path.read_bytes())["test"] for path in tmp_path.glob(f"{arm}-*/result.json")]
        assert int(row[0]) == len(tests) == 2
        assert float(row[1].split()[0].rstrip("%")) == pytest.approx(100 * np.mean(tests), abs=0.01)


def test_welchs_interval_for_equal_spreads_is_students():
    # t(0.975, 4) = 2.776, and the standard error is sqrt(1 / 3 + 1 / 3).
    assert difference([4, 5, 6], [1, 2, 3]) == pytest.approx((3, 2.776 * (2 / 3) ** 0.5), abs=1e-3)


def test_a_percentile_follows_a_planted_effect(tmp_path):
    rng = np.random.default_rng(0)
    cells = [DartsSpace().sample(rng) for _ in range(200)]
    rows = [f'"{cell}",{80 + str(cell).count("dil_conv_3x3")}' for cell in cells]
    (tmp_path / "table.csv").write_text("\n".join(["arch,valid_acc", *rows]))
    percentile = Percentile(tmp_path / "table.csv")
    only = [DartsSpace(operations=(name,)).sample(rng) for name in ("dil_conv_3x3", "sep_conv_3x3")]
    assert percentile(only[0]) == 100
    assert percentile(only[1]) < 15
