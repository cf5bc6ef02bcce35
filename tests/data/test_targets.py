"""Which task a user's labels make, from arrays and from tables."""

import json
from pathlib import Path

import numpy as np
import pytest
import samples

from lnas.core.errors import InputError
from lnas.data.arrays import Arrays
from lnas.data.folder import Folder
from lnas.data.npz import Npz
from lnas.data.preprocessing import Preprocessing
from lnas.data.targets import kind_of
from lnas.data.unseen import labelled

RNG = np.random.default_rng(0)
NOISE = RNG.integers(0, 256, (200, 6, 6), np.uint8)
MARKS = (RNG.random((200, 3)) < (0.5, 0.3, 0)).astype(np.uint8)
MARKS[:10, 2] = 1
AGES = RNG.normal(45, 12, 200).round().astype(int)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (RNG.integers(100, size=2000), "single_label"),
        (np.arange(15000) % 5000, "single_label"),
        (1000 + np.arange(1000) % 250, "single_label"),
        (RNG.choice([101, 205, 307], 50), "single_label"),
        (RNG.choice(RNG.choice(10**6, 40), 1000), "single_label"),
        (np.repeat(np.arange(60), np.arange(60, 0, -1)), "single_label"),
        (np.arange(200) % 20 == 0, "single_label"),
        (np.eye(3)[np.arange(30) % 3], "single_label"),
        (MARKS, "multi_label"),
        (AGES, "regression"),
        (RNG.integers(10**4, 10**6, 300), "regression"),
        (AGES / 10, "regression"),
        (RNG.random((9, 2)), "regression"),
    ],
)
def test_auto_tells_classes_from_quantities(labels, kind):
    assert kind_of(labels, "labels") == kind


@pytest.mark.parametrize("labels", [RNG.integers(18, 80, 2000), np.r_[0, RNG.integers(250, size=300)]])
def test_auto_asks_in_doubt(labels):
    with pytest.raises(InputError, match=r"data\.task=single_label or data\.task=regression"):
        kind_of(labels, "labels")


def test_a_run_that_read_classes_resumes_with_them():
    labels = np.repeat(np.arange(20, 40), [5, 15] * 10)
    fingerprint = Arrays(NOISE, labels, task="single_label").fingerprint()
    with pytest.raises(InputError, match=r"data\.task"):
        Arrays(NOISE, labels).fingerprint()
    for known in (fingerprint, Arrays(NOISE, AGES).fingerprint()):
        resumed = Arrays(NOISE, labels if known == fingerprint else AGES)
        resumed.continue_from(known)
        assert resumed.fingerprint() == known


def test_several_labels_share_out_the_rarest(tmp_path):
    np.savez(tmp_path / "a.npz", train_images=NOISE, train_labels=MARKS)
    data = Npz(tmp_path / "a.npz")
    splits = samples.splits_of(data)
    for split in splits:
        labels = samples.contents(split)[1]
        assert labels.dtype == np.float32 and np.array_equal(labels, MARKS[split.rows])
    assert [MARKS[split.rows, 2].sum() for split in splits] == [6, 2, 2]
    assert data.task.kind == "multi_label"
    np.testing.assert_allclose(data.task.target_mean, MARKS[data.holdout(0)[0].rows].mean(0))


def test_a_quantity_is_split_over_its_range_and_by_group():
    data = Arrays(NOISE, AGES, groups=np.arange(200) // 2)
    train, test = data.holdout(0)[0], data.test
    assert np.array_equal(samples.contents(test)[1], AGES[test.rows, None].astype(np.float32))
    assert not set(train.rows // 2) & set(test.rows // 2)
    np.testing.assert_allclose(data.task.target_mean, [AGES[train.rows].mean()])
    np.testing.assert_allclose(data.task.target_std, [AGES[train.rows].std()])
    assert np.bincount(Arrays(NOISE, np.arange(200) + 0.5).test.rows // 50).min() >= 8


@pytest.mark.parametrize("labels", [MARKS, AGES / 10])
def test_copies_stay_together_and_differing_targets_are_named(labels):
    data = Arrays(np.concatenate([NOISE[:100]] * 2), labels)
    train, valid, test = (set(split.rows % 100) for split in samples.splits_of(data))
    assert len(train) + len(valid) + len(test) == 100 and "more than one label" in data.warnings[0]


@pytest.mark.parametrize("values", [[101, 205, 307], ["1", "2", "b"], [False, True], [0.0, 1.0, 2.0]])
def test_labels_come_back_as_they_were_given(values):
    given = [values[number % len(values)] for number in range(200)]
    data = Arrays(NOISE, given)
    stored = Preprocessing.from_json(json.loads(json.dumps(data.preprocessing.to_json())))
    back = stored.labels()[data.test.labels].tolist()
    assert back == [given[row] for row in data.test.rows] and type(back[0]) is type(values[0])


def test_labels_from_pandas():
    pd = pytest.importorskip("pandas")
    words = pd.Series(list("ab" * 100), index=range(400, 200, -1))
    for labels in (words, words.astype("category"), words.astype("string"), words.to_frame()):
        data = Arrays(NOISE, labels, groups=pd.Series(np.arange(200) // 4, index=words.index))
        assert data.preprocessing.labels()[data.test.labels].tolist() == words.iloc[data.test.rows].tolist()
    frame = pd.DataFrame({"cat": MARKS[:, 0] > 0, "dog": MARKS[:, 1]})
    assert (Arrays(NOISE, frame).task.kind, Arrays(NOISE, frame).task.classes) == ("multi_label", ("cat", "dog"))
    assert Arrays(NOISE, pd.Series(list(MARKS))).task.kind == "multi_label"
    with pytest.raises(InputError, match="image 0"):
        Arrays(NOISE, pd.Series([None, *AGES[1:]], dtype="Int64")).fingerprint()


def test_class_shares_and_chosen_names():
    task = Arrays(NOISE, np.arange(200) % 20 == 0, classes=["car", "lorry"]).task
    assert (task.classes, task.target_mean, task.target_std) == (("car", "lorry"), (0.95, 0.05), ())


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.r_[AGES[:-1], np.nan], {}, "NaN or infinite for image 199"),
        (["a", None, *"ab" * 99], {}, "blank.* image 1"),
        (["a", float("nan"), *"ab" * 99], {}, "blank.* image 1"),
        (np.full(200, 0.5), {}, "constant.*'value' is 0.5"),
        (MARKS * (1, 1, 0), {}, "constant.*'2' is 0"),
        (MARKS, {"task": "single_label"}, "one class per image"),
        (AGES, {"task": "multi_label"}, "other than 0 and 1"),
        (list("ab" * 100), {"task": "regression"}, "needs numbers"),
        (MARKS, {"classes": ["a", "b"]}, "2 distinct names"),
        ([[1], [0, 2]] * 100, {}, "differ in length"),
    ],
)
def test_bad_targets_are_named(labels, options, message):
    with pytest.raises(InputError, match=message):
        Arrays(NOISE, labels, **options).fingerprint()


TAGS = [("cat",), ("dog",), ("cat", "dog"), ("cat", "hen"), ("hen", "dog"), ("hen",)] * 5
TRUTH = np.array([[name in tags for name in ("cat", "dog", "hen")] for tags in TAGS], np.float32)
WEIGHTS = np.arange(30) * 1.25 + 2


@pytest.fixture
def folder(tmp_path):
    return samples.write_files(tmp_path, [f"images/{number}.png" for number in range(30)])


def write(folder, header, fields, delimiter=","):
    rows = [f"{number}.png{delimiter}{field}" for number, field in enumerate(fields)]
    (folder / "labels.csv").write_text("\n".join([header, *rows]))


def read(folder, **options):
    data = Folder(folder, memory_mb=0, **options)
    found = {
        int(Path(split.pixels.paths[row]).stem): label
        for split in samples.splits_of(data)
        for row, label in zip(split.rows, split.labels, strict=True)
    }
    return data.task.kind, data.task.classes, np.array([found[number] for number in range(30)]).tolist()


@pytest.mark.parametrize(
    ("header", "fields"),
    [
        ("image,cat,dog,hen", [",".join(map(str, row)) for row in TRUTH]),
        ("image,cat,dog,hen", [",".join(str(bool(mark)) for mark in row) for row in TRUTH]),
        ("image,cat,dog,hen", [",".join("x" * int(mark) for mark in row) for row in TRUTH]),
        ("image,cat,dog,hen", [",".join(str(int(2 * mark - 1)) for mark in row) for row in TRUTH]),
        ("image,tags", [" ".join(tags) for tags in TAGS]),
        ("image,labels", [f'"{", ".join(tags)}"' for tags in TAGS]),
        ("image,animals", [f'"{list(tags)}"' for tags in TAGS]),
        ("Image Index,Finding Labels,View", [f"{'|'.join(tags)},{'AP'[n % 2]}" for n, tags in enumerate(TAGS)]),
    ],
)
def test_every_form_of_several_labels_reads_the_same(folder, header, fields):
    write(folder, header, fields)
    assert read(folder) == read(folder, task="multi_label") == ("multi_label", ("cat", "dog", "hen"), TRUTH.tolist())


def test_a_row_for_each_tag_needs_the_task(folder):
    rows = [f"{number}.png,{tag}" for number, tags in enumerate(TAGS) for tag in tags]
    (folder / "labels.csv").write_text("\n".join(["image,label", *rows]))
    assert read(folder, task="multi_label")[2] == TRUTH.tolist()
    with pytest.raises(InputError, match=r"data\.task=multi_label"):
        read(folder)


def test_names_of_several_words_stay_classes(folder):
    write(folder, "image,label", ["big cat", "small cat", "big dog", "small dog", '"tench, Tinca"'] * 6)
    assert Folder(folder).task.classes == ("big cat", "big dog", "small cat", "small dog", "tench, Tinca")


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("image,weight", "{}", {}),
        ("image;weight", "{}", {}),
        ("image,id,weight", "{n},{}", {}),
        ("image,sex,weight", "{sex},{}", {"task": "regression"}),
        ("image,height,weight", "{n}.5,{}", {"label_column": "Weight"}),
    ],
)
def test_a_column_of_numbers(folder, header, row, options):
    fields = [row.format(weight, n=n, sex="fm"[n % 2]) for n, weight in enumerate(WEIGHTS)]
    if ";" in header:
        write(folder, header, [field.replace(".", ",") for field in fields], ";")
    else:
        write(folder, header, fields)
    assert read(folder, **options) == ("regression", ("weight",), WEIGHTS[:, None].tolist())


def test_several_columns_of_numbers_and_a_test_table(folder):
    rows = [f"{n}.png,{weight},{-weight}" for n, weight in enumerate(WEIGHTS)]
    (folder / "train.csv").write_text("\n".join(["image,left,top", *rows[:26]]))
    (folder / "test.csv").write_text("\n".join(["image,left,top", *rows[26:]]))
    assert read(folder) == ("regression", ("left", "top"), np.c_[WEIGHTS, -WEIGHTS].tolist())
    data = Folder(folder, label_column=["top"])
    ((_, labels),) = labelled(folder, data.preprocessing)
    assert labels.tolist() == data.test.labels.tolist() == (-WEIGHTS[26:, None]).tolist()


@pytest.mark.parametrize(
    ("header", "fields", "message"),
    [
        ("image,weight", ["", *WEIGHTS[1:]], "line 2: weight is blank"),
        ("image,weight", ["2 kg", *WEIGHTS[1:]], "line 2: weight is 2 kg"),
        ("image,price", [f'"{n + 1},250"' for n in range(30)], "thousands"),
        ("image,cat,dog", ["1,", *["0,1", "1,1", "0,0"] * 9], "line 2: dog is blank"),
    ],
)
def test_a_bad_field_is_named_by_its_line(folder, header, fields, message):
    write(folder, header, fields)
    with pytest.raises(InputError, match=message):
        read(folder)


def test_measurements_beside_class_folders_do_not_replace_them(tmp_path):
    samples.write_files(tmp_path, [f"{(18, 30)[number % 2]}/{number}.png" for number in range(30)])
    write(tmp_path, "image,sharpness", WEIGHTS)
    assert read(tmp_path)[:2] == ("single_label", ("18", "30"))
    assert read(tmp_path, task="regression")[2] == WEIGHTS[:, None].tolist()
    assert read(tmp_path, task="regression", labels=False)[2] == [[18], [30]] * 15
