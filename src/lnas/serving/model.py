"""A run's model with its preprocessing, from `model.json` and the checkpoints."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, RunError
from lnas.core.settings import refusing
from lnas.core.summary import Evaluation
from lnas.core.task import Task
from lnas.data import unseen
from lnas.data.adapter import Adapted
from lnas.data.preprocessing import Preprocessing
from lnas.nn.vote import vote
from lnas.serving import export
from lnas.serving.export import Reference
from lnas.spaces.base import Size, Space
from lnas.tasks import objective_of
from lnas.training import checkpoints
from lnas.training.classifier import Classifier
from lnas.training.tally import Tally


class Served:
    """`data` gives the run's data, and is called only if the model's transforms are code in it.

    The weights come from the checkpoints, since PyTorch's reader of `model.pt2` would unpickle whatever it holds.
    """

    def __init__(self, folder: Path, space: Space, data: Callable[[], Any]) -> None:
        self.folder, self._data = folder, data
        self.about = storage.read_json(folder / "model.json")
        with refusing(f"{folder / 'model.json'} is damaged: "):
            self._stored = Preprocessing.from_json(self.about)
        shape, classes, kind = self._stored.shape, self._stored.classes, self._stored.kind
        # The true statistics are among the weights.
        task = Task(shape, classes, (0.0,) * shape[0], (1.0,) * shape[0], kind)
        members = []
        for member in self.about["members"]:
            size = Size(member["channels"], member["cells"])
            members.append(Classifier(space.network(Architecture.parse(member["architecture"]), task, size), task))
            members[-1].load_weights(checkpoints.load(folder / "checkpoints" / f"{member['stage']}.ckpt"))
        self.objective = objective_of(task)
        self.model = vote([member.network for member in members], task).eval().requires_grad_()
        self._on_engine = vote(members, task)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """With a transform that `model.json` cannot hold taken from the run's data."""
        stored = self._stored.transform
        if stored is None or stored.kept in ("here", "nowhere"):
            return self._stored
        try:
            data = self._data()
            found = data.transform if isinstance(data, Adapted) else None
        except Exception as error:  # The user's code, which may miss its package or its files.
            raise InputError(
                f"This model's transforms are in its data module, which cannot be set up ({error}). Run from the "
                "folder that the training ran in, with its data in place, or give lnas.load the `data`."
            ) from error
        same = found and len(found.probe) == len(stored.probe) and np.allclose(found.probe, stored.probe, atol=0.02)
        if not same:
            raise InputError("The data module's transforms have changed since training. Restore them.")
        return replace(self._stored, transform=found)  # type: ignore[type-var]

    def outputs(self, images: Tensor) -> Tensor:
        """The caller may have moved `model`, or be training it."""
        modes = {module: module.training for module in self._on_engine.modules()}
        try:
            with torch.no_grad():
                return torch.as_tensor(self._on_engine.eval()(images.to(next(self.model.parameters()).device))).cpu()
        finally:
            for module, mode in modes.items():
                module.training = mode

    def predictions(self, images: Any) -> np.ndarray:
        batches = self._read(unseen.inputs, images)
        return torch.cat([self.objective.predictions(self.outputs(batch)) for batch in batches]).numpy()

    def decide(self, images: Any) -> np.ndarray:
        return self.objective.decide(self.predictions(images), self._stored.labels())

    def evaluate(self, data: Any) -> Evaluation:
        tally = Tally(self.objective)
        for images, labels in self._read(unseen.labelled, data):
            tally.add(self.outputs(images), labels)
        return tally.evaluation()

    def export(self, path: Path, images: Any = None) -> Path:
        if path.suffix.lower() not in export.FORMATS:
            raise InputError(f"{path.name} must end in {' or '.join(export.FORMATS)}.")
        export.wants_onnx(path.suffix.lower() == ".onnx")
        export.write_file(
            path, self.model, self._stored, self._reference(images), export.trace(self.model, self._stored)
        )
        return path

    def complete(self, name: str, images: Any = None) -> Path:
        """One of the run's own exports, written if it is missing."""
        if not (self.folder / name).exists():
            export.wants_onnx(name == export.ONNX)
            members, reference = self.about["members"], self._reference(images)
            failures = export.write_model(self.folder, self.model, self._stored, members, [name], lambda: reference)
            if not (self.folder / name).exists():
                raise RunError(failures[0])
        return self.folder / name

    def _reference(self, images: Any) -> Reference:
        if images is None:
            levels = np.random.default_rng(0).integers(256, size=(8, *self._stored.shape))
            inputs = torch.from_numpy(levels).float() / 255
        else:
            inputs = next(self._read(unseen.inputs, images))[: export.CHECKED_IMAGES]
        return Reference(inputs, self.outputs(inputs), export.tolerance_on(next(self.model.parameters()).device))

    def _read(self, reader: Callable[[Any, Preprocessing], Iterable[Any]], source: Any) -> Iterator[Any]:
        """Tensors need no transform, so they are served even where the data module is gone."""
        first = source[0] if isinstance(source, tuple | list) and source else source
        return iter(reader(source, self._stored if isinstance(first, Tensor) else self.preprocessing))
