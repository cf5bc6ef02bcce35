"""Labels in a CSV file, and class folders as people nest and name them."""

import os
from pathlib import Path

import pytest
import samples

from lnas.core.errors import InputError
from lnas.data.folder import Folder

KINDS = ("cat", "dog", "ñu")
TRUTH = {f"{n:04}": KINDS[(n + n // 5) % 3] for n in range(24)}


def table(row="{name}.png,{kind}", header="image,kind\n", truth=TRUTH):
    lines = (row.format(name=name, kind=kind, n=int(name), k=KINDS.index(kind)) for name, kind in truth.items())
    return header + "\n".join(lines) + "\n"


def read(root, **options):
    """Each file's class, and the files of the test split."""
    data = Folder(root, memory_mb=0, **options)
    found = [
        {Path(s.pixels.paths[row]).stem: data.task.classes[label] for row, label in zip(s.rows, s.labels, strict=True)}
        for s in samples.splits_of(data)
    ]
    return found[0] | found[1] | found[2], sorted(found[2])


@pytest.fixture
def flat(tmp_path):
    names = [f"{'train' if n < 24 else 'test'}_images/{n:04}.png" for n in range(33)]
    samples.write_files(tmp_path, names)
    (tmp_path / "train.csv").write_text(table(), "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + table().replace(",", ";").replace("\n", "\r\n;\r\n"),
        "Animals, spring\n\n" + table().replace(",", "\t") + "Checked twice\n",
        table(header=""),
        table(truth=dict(reversed(TRUTH.items()))) + table(),
        table('"{kind}", " {name}.PNG "', "Tier,Datei\n"),
        table("{n},{kind}"),
        table("{n}.0,{kind}"),
        table("{k},{name},{kind},640", ",id,species,width\n"),
        table("C:\\old\\train_images\\{name}.png,{k},{kind}", "File Name,label,class_name\n"),
        table().replace("cat", "Cat", 1),
        table().replace("cat", "cat.", 2).replace("dog", "ｄｏｇ", 2),
    ],
)
def test_every_form_of_a_table_gives_the_same_labels_and_splits(flat, text):
    clean = read(flat)
    (flat / "train.csv").write_bytes(text.encode())
    assert clean[0] == TRUTH
    assert read(flat) == read(flat, labels="train.csv") == clean


@pytest.mark.parametrize("word", ["NA", "null"])
def test_a_word_for_a_missing_value_may_be_a_class(flat, word):
    (flat / "train.csv").write_text(table().replace("cat", word), "utf-8")
    assert read(flat)[0] == {name: kind.replace("cat", word) for name, kind in TRUTH.items()}
    (flat / "train.csv").write_text(table().replace("cat", word, 1), "utf-8")
    assert read(flat)[0] == dict(list(TRUTH.items())[1:])
    (flat / "train.csv").write_text(table("{name},{k}").replace(",0\n", f",{word}\n"))
    assert set(read(flat)[0].values()) == {"1", "2"}


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.csv"])
def test_the_parts_of_a_download_are_no_classes_when_its_table_is_unreadable(tmp_path, name):
    samples.write_files(tmp_path, [f"images_part_{n % 2}/{n}.png" for n in range(8)])
    (tmp_path / name).write_text(table(), "utf-16")
    with pytest.raises(InputError, match=f"do not look like classes, and {name}"):
        read(tmp_path)
    assert set(read(tmp_path, labels=False)[0].values()) == {"images_part_0", "images_part_1"}


def test_one_hot_columns(flat):
    rows = [f"{name},{','.join(f'{float(kind == own)}' for kind in KINDS)}" for name, own in TRUTH.items()]
    (flat / "train.csv").write_text("\n".join(["image,cat,dog,ñu", *rows]), "utf-8")
    assert read(flat)[0] == TRUTH


def test_tables_of_other_things_are_passed_over(flat):
    tested = {f"{n:04}": KINDS[n % 3] for n in range(24, 33)}
    (flat / "sample_submission.csv").write_text(table(truth=tested), "utf-8")
    (flat / "labels.csv").write_text(table("{name}.png,{k},0.9", "file,label,confidence\n", tested))
    (flat / "test.csv").write_text(table("{name}.png,", truth=tested))
    (flat / "costs.csv").write_bytes("Café,Preis\nä,3".encode("cp1252"))
    assert read(flat)[0] == TRUTH
    (flat / "test.csv").write_text(table(truth=tested), "utf-8")
    assert read(flat) == read(flat, labels=["train.csv", flat / "test.csv"]) == (TRUTH | tested, sorted(tested))


def test_a_column_of_splits_and_a_chosen_label(flat):
    text = table("{name},{kind},{k},train", "id,first,second,split\n").replace("train", "Test", 3)
    (flat / "train.csv").write_text(text, "utf-8")
    assert read(flat, label_column="First") == (TRUTH, ["0000", "0001", "0002"])


def test_one_name_in_two_split_folders_follows_the_tables_name(flat):
    (flat / "test_images/0024.png").rename(flat / "test_images/0000.png")
    assert read(flat)[0] == TRUTH
    (flat / "train.csv").rename(flat / "all.csv")
    with pytest.raises(InputError, match=r"line 2: 0000\.png could be"):
        read(flat)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table().replace("0000", "gone"), "line 2: .* no image called 'gone.png'"),
        (table() + "0001.png,cat", "is cat in .*line 26, and dog in .*line 3"),
        (table("{name},{kind},{k}", "id,first,second\n"), "label_column to one of first, second"),
        (table("{name},{kind},train", "id,kind,split\n").replace("train", "spare", 1), "line 2: 'spare'"),
        (table().encode("cp1252"), "not UTF-8"),
        ("", "must hold a folder for each class.*data.labels"),
    ],
)
def test_a_table_in_doubt_is_refused(flat, text, message):
    (flat / "train.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=message):
        read(flat)


def test_two_tables_for_one_split_are_refused(flat):
    (flat / "corrected.csv").write_text(table(), "utf-8")
    with pytest.raises(InputError, match=r"corrected\.csv, train\.csv"):
        read(flat)


def test_a_table_beside_class_folders_has_to_agree_with_them(tmp_path):
    samples.write_files(tmp_path, [f"{kind}/{name}.png" for name, kind in TRUTH.items()])
    (tmp_path / "a.csv").write_text(table("{name},{k}"))
    assert read(tmp_path)[0] == TRUTH
    (tmp_path / "a.csv").write_text(table(truth=TRUTH | {"0000": "dog"}), "utf-8")
    with pytest.raises(InputError, match="class the images differently"):
        read(tmp_path)
    assert (read(tmp_path, labels=False)[0], read(tmp_path, labels="a.csv")[0]["0000"]) == (TRUTH, "dog")


@pytest.mark.parametrize(
    ("level", "classes"),
    [
        (1, ("apple", "pear")),
        (2, ("rot", "scab")),
        (-1, ("x", "y")),
        ([1, 2], ("apple/rot", "apple/scab", "pear/rot", "pear/scab")),
    ],
)
def test_the_level_of_nested_classes_is_chosen(tmp_path, level, classes):
    names = [f"{a}/{b}/{c}/{n}.png" for a in ("apple", "pear") for b in ("rot", "scab") for c in "xy" for n in "12"]
    assert Folder(samples.write_files(tmp_path, names), level=level).task.classes == classes
    with pytest.raises(InputError, match=r"data\.level=2 for rot, scab"):
        Folder(tmp_path).fingerprint()


@pytest.mark.parametrize(
    "splits", [("training_set", "test_set"), ("seg_train/seg_train", "seg_test/seg_test"), ("all/Train", "all/Test")]
)
def test_split_folders_are_not_taken_for_classes(tmp_path, splits):
    samples.write_files(tmp_path, [f"{splits[n >= 8]}/{'ab'[n % 2]}/{n}.png" for n in range(10)])
    assert read(tmp_path) == ({str(n): "ab"[n % 2] for n in range(10)}, ["8", "9"])


def test_classes_may_mention_a_split(tmp_path):
    samples.write_files(tmp_path, [f"{name}/{n}.png" for name in ("test tube", "train station") for n in range(4)])
    assert Folder(tmp_path).task.classes == ("test tube", "train station")


def test_a_name_that_is_not_utf8_is_escaped(tmp_path):
    samples.write_files(tmp_path, [f"{name}/{n}.png" for name in (os.fsdecode(b"caf\xe9"), "tea") for n in range(4)])
    assert Folder(tmp_path).task.classes == ("caf\\xe9", "tea")
