"""The forms in which Python hands over images and labels, which all have to mean the same."""

import numpy as np
import pandas as pd
import pytest
import samples
import torch
from PIL import Image
from samples import tiny_search
from sklearn.datasets import load_digits
from torchvision import transforms as T

import lnas

DIGITS = load_digits(n_class=4)
IMAGES, DIGIT = (DIGITS.images[:140] * 255 / 16).astype(np.uint8), DIGITS.target[:140]
SEEN, UNSEEN = slice(100), slice(100, None)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Pictures(torch.utils.data.Dataset):
    def __init__(self, images, labels, *steps):
        self.images, self.labels, self.transform = images, labels, T.Compose(steps)

    def __len__(self):
        return len(self.images)

    def __getitem__(self, row):
        return self.transform(Image.fromarray(self.images[row])), self.labels[row]


def trained(data, **settings):
    return tiny_search(data, method=None, architecture=samples.NATS_CELLS[0], **settings)


@pytest.mark.parametrize("last", [T.Normalize(0.3, 0.4), T.Normalize(0.5, 0.5), T.Lambda(lambda x: 1 - x)], ids=str)
def test_pictures_get_the_datasets_transform_and_its_own_tensors_do_not(last):
    result = trained(Pictures(IMAGES[SEEN], DIGIT[SEEN], T.ToTensor(), last))
    # No value of the second kind is negative, however it is normalised.
    for images in (IMAGES[UNSEEN], 140 + IMAGES[UNSEEN] // 8):
        dataset = Pictures(images, DIGIT[UNSEEN], T.ToTensor(), last)
        tensors = torch.stack([image for image, _ in dataset])
        forms = [images, images / 255, images[..., None] / np.float32(255), tensors, tensors.numpy(), dataset]
        if isinstance(last, T.Normalize):
            forms.append(torch.from_numpy(images[:, None]) / 255)
        expected = result.model(tensors).softmax(1).detach().numpy()
        for form in forms:
            assert result.predict_proba(form) == pytest.approx(expected, abs=1e-4)
    assert result.evaluate(dataset, DIGIT[UNSEEN]) == result.evaluate(dataset)


def test_another_augmentation_is_other_data():
    def data(*steps):
        return Pictures(IMAGES[SEEN], DIGIT[SEEN], *steps, T.ToTensor(), lambda x: x)

    first = trained(data(T.RandomRotation(5)), folder="run")
    assert trained(data(T.RandomRotation(5)), folder="run").metrics == first.metrics
    for steps in ([T.RandomRotation(90)], []):
        with pytest.raises(lnas.InputError, match="data has changed"):
            trained(data(*steps), folder="run")


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"odd": DIGIT % 2, "big": DIGIT > 1}, dtype=int),
        pd.DataFrame({"ink": IMAGES.mean((1, 2)), "half": DIGIT / 2}),
        pd.get_dummies(np.array(list("abcd"))[DIGIT]),
    ],
    ids=["labels", "numbers", "one-hot"],
)
def test_a_data_frames_columns_are_matched_by_name(frame):
    turned = frame[UNSEEN].iloc[:, ::-1]
    result = trained(lnas.Arrays(IMAGES[SEEN], frame[SEEN], test=(IMAGES[UNSEEN], turned), drop_copies=False))
    expected = result.evaluate(IMAGES[UNSEEN], frame[UNSEEN].to_numpy())
    assert result.evaluate(IMAGES[UNSEEN], turned.assign(note="text")) == expected
    assert all(
        score["value"] == pytest.approx(expected[name]["value"]) for name, score in result.metrics["test"].items()
    )
    with pytest.raises(lnas.InputError, match="lack the columns"):
        result.evaluate(IMAGES[UNSEEN], turned.rename(columns={frame.columns[0]: "other"}))
    if result.task == "single_label":
        assert set(result.predict(IMAGES[UNSEEN])) <= set("abcd")
