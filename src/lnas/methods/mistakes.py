"""The held-out images that a model gets most wrong, for the report."""

import base64
import heapq
import io
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lnas.core.summary import Mistake, Mistakes
from lnas.data.base import Split
from lnas.data.batches import Batches
from lnas.data.views import Sample
from lnas.methods.problem import Problem
from lnas.tasks import objective_of
from lnas.training.checkpoints import fingerprint

SHOWN, MOST_READ, THUMBNAIL = 12, 2000, 128


def note(problem: Problem, model: nn.Module) -> None:
    """`mistakes.json`, where there is a report to show them."""
    split = problem.data.test or problem.splits(problem.retraining)[1]
    if split and problem.settings.export.report and problem.cluster.is_rank_zero and problem.data.modality == "images":
        compute = partial(_worst, problem, model, split)
        problem.store.alone().stage("mistakes", Mistakes, compute, depends=fingerprint(model))


def _worst(problem: Problem, model: nn.Module, split: Split) -> Mistakes:
    """By their loss."""
    sample = Sample(split, MOST_READ)
    found = heapq.nlargest(SHOWN, _wrong(problem, model, sample), key=lambda each: each[0])
    worst = [Mistake(picture=_picture(image), truth=truth, answer=answer) for _, image, truth, answer in found]
    return Mistakes(examples=len(sample), worst=worst)


def _wrong(problem: Problem, model: nn.Module, split: Split) -> Iterator[tuple[float, Tensor, str, str]]:
    objective, device = objective_of(problem.task), problem.cluster.device
    size = min(problem.data.batch_size, problem.retraining.batch_size or problem.data.batch_size)
    model.to(device).eval()
    for images, labels in Batches(split, size, train=False, device=device):
        with torch.no_grad():
            outputs, images, labels = model(images).cpu(), images.cpu(), labels.cpu()
        for image, output, label in zip(images, outputs.split(1), labels.split(1), strict=True):
            if told := objective.mistake(objective.predictions(output)[0].tolist(), label[0].tolist()):
                yield float(objective.loss(output, label)), image.clone(), *told
    model.cpu()


def _picture(image: Tensor) -> str:
    """A user's transform may have moved the values off 0 to 1. Of other bands than three, the mean is shown."""
    values = (image if len(image) == 3 else image.mean(0, keepdim=True)).permute(1, 2, 0).squeeze(2).numpy()
    low, high = min(values.min(), 0), max(values.max(), 1)
    picture = Image.fromarray(np.rint(255 * (values - low) / (high - low)).astype(np.uint8))
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()
