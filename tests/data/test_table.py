import gzip
import pickle
from collections import OrderedDict
from fractions import Fraction

import numpy as np
import pytest
import samples

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.data.pickles import read_pickle
from lnas.data.table import Table

A, B, C = samples.NATS_CELLS
CELLS = [Architecture.parse(cell) for cell in (A, B, C)]
PLAIN = f"arch,valid_acc,test_acc,proxy\n{A},80.5,81.25,0.3\n{B},90.5,91.25,0.2\n{C},0.5,,\n"


def table(folder, text, score="valid_acc"):
    (folder / "a.csv").write_bytes(text.encode())
    return Table(folder / "a.csv", score)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace(",", ";").replace(".", ",").replace("\n", "\r\n;;;\r\n"),
        "Results, final\n\n" + PLAIN.replace(",", "\t").upper(),
        PLAIN.replace("valid_acc", " Valid Acc (%)").replace(".5,", ".5 %,"),
        PLAIN + PLAIN,
    ],
)
def test_spreadsheet_forms_agree(tmp_path, text):
    read = table(tmp_path, text)
    assert read.architectures == CELLS
    assert read.report(CELLS[0]) == pytest.approx({"valid": 0.805, "test": 0.8125, "rank": 2})
    assert read.report(CELLS[2]) == pytest.approx({"valid": 0.005, "rank": 3})
    assert read.fingerprint() == table(tmp_path, PLAIN).fingerprint()


def test_another_column_needs_no_file(tmp_path):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(PLAIN.encode()))
    read = Table(path, "valid_acc")
    path.unlink()
    proxy = read.column("proxy")
    assert (proxy.score(CELLS[0]), read.score(CELLS[0]), proxy.architectures) == (0.3, 0.805, CELLS[:2])
    assert (len(proxy), CELLS[2] in proxy, CELLS[2] in read) == (2, False, True)
    with pytest.raises(InputError, match="line 4: proxy is empty"):
        proxy.score(CELLS[2])
    with pytest.raises(InputError, match="no row for Genotype"):
        read.score(Architecture.parse("darts_v2"))


@pytest.mark.parametrize(
    ("text", "score", "message"),
    [
        (PLAIN, "test_acc", "only for reporting.*valid_acc"),
        (PLAIN, "valid_ac", "Did you mean valid_acc"),
        (PLAIN.replace("arch", "cell"), "proxy", "column called arch"),
        (PLAIN.replace("90.5", "905"), "valid_acc", "line 3: valid_acc is '905'"),
        (PLAIN.replace("91.25", "high"), "valid_acc", "line 3: test_acc is 'high'"),
        (PLAIN.replace(".", ","), "valid_acc", "line 2: 7 fields"),
        (PLAIN + f"{A},1,1,1\n", "valid_acc", "line 5.*appears again"),
        (PLAIN.replace(B, "|none~0|"), "valid_acc", "line 3, column arch"),
    ],
)
def test_a_bad_table_is_named(tmp_path, text, score, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text, score)


def test_nats_reads_only_the_records_asked_for(tmp_path):
    samples.write_nats(tmp_path)
    (tmp_path / "000000.pickle.pbz2").write_bytes(b"damaged")
    (tmp_path / "000002.pickle.pbz2").unlink()
    read = Table(tmp_path, "cifar10_valid_acc_200")
    assert read.report(CELLS[1]) == pytest.approx({"valid": 0.89, "test": 0.90})
    assert read.column("cifar100_valid_acc_12").report(CELLS[1]) == pytest.approx({"valid": 0.49, "test": 0.70})
    assert read.architectures == CELLS[:2]
    for cell, message in ((CELLS[0], "000000.* cannot be read"), (CELLS[2], "lacks 000002")):
        with pytest.raises(InputError, match=message):
            read.score(cell)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_of_arrays_load(tmp_path, protocol):
    matrix = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    content = OrderedDict(a=matrix, b=[np.float64(0.5), {1}, b"\xff"], c=np.array(["ab"]), d=np.zeros(0, np.uint8))
    (tmp_path / "a").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_equal(read_pickle(tmp_path / "a"), content)


@pytest.mark.parametrize("content", [print, Fraction(1, 2), np.array([None]), np.zeros(1, [("field", object)])])
def test_other_pickles_are_refused(tmp_path, content):
    (tmp_path / "a").write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match="allowed"):
        read_pickle(tmp_path / "a")
