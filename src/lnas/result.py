"""A finished run, as Python sees it."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field
from torch import nn

from lnas.core import storage
from lnas.core.architecture import NONE
from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings, Findings, SupernetFindings
from lnas.core.summary import Score, Summary
from lnas.report.evidence import edge_title
from lnas.report.text import summary_text
from lnas.runs import build, config
from lnas.serving.model import Served
from lnas.training.classifier import Classifier

if TYPE_CHECKING:
    import pandas as pd


class Result(Summary):
    """What `search` and `load` return: a run's figures, with its model and the means to use it.

    Wherever a method takes `images`, they may be a file, a folder, an `.npz` file, a picture, an array or a tensor of
    one image or of several, a list of single images, or a Dataset. They are prepared as the test images were.
    If the model trained on your Dataset, floats shaped (N, C, H, W) are taken for its finished tensors, unless it
    normalises them and these are plainly bytes divided by 255.
    """

    folder: Path = Field(exclude=True)
    """Where the run's files are."""
    _objects: Mapping[str, Any] = {}

    @classmethod
    def of(cls, summary: Summary, folder: Path, objects: Mapping[str, Any]) -> "Result":
        """`objects` has the data and the space, where Python gave them."""
        result = cls.model_validate(summary.dump() | {"folder": folder})
        result._objects = {name: objects[name] for name in ("data", "space") if name in objects}
        return result

    @classmethod
    def open(cls, folder: Path, objects: Mapping[str, Any]) -> "Result":
        if not (folder / "result.json").is_file():
            config.load(folder)  # Refuses a folder that is no run at all.
            raise InputError(f"The run in {folder} is not finished. Continue it with lnas.resume or `lnas resume=`.")
        return cls.of(Summary.read(storage.read_json(folder / "result.json")), folder, objects)

    def __repr__(self) -> str:
        return summary_text(self, self.folder)

    __str__ = __repr__

    @cached_property
    def model(self) -> nn.Module:
        """The trained network, in evaluation mode and ready for more training.

        It takes float images shaped (N, C, H, W), from 0 to 1 or as your Dataset gave them, and returns logits, or
        for regression the numbers themselves.
        """
        checkpoint = self.folder / "checkpoints" / "retrain.ckpt"
        if checkpoint.exists() and not (self.folder / "model.json").exists():  # Graphs have no files to serve.
            return Classifier.load_from_checkpoint(checkpoint, "cpu", weights_only=True).network.eval()
        return self._served.model

    @cached_property
    def shapley_values(self) -> "pd.DataFrame | None":
        """A row for each operation on each edge, with the columns `edge`, `operation`, `value` and `stderr`.

        In a pretrained network, `edge` is a part and `operation` one half of it. None if the method estimated none.
        """
        import pandas as pd

        findings = self._findings
        if not (isinstance(findings, SupernetFindings) and (estimate := findings.shapley_values())):
            return None
        if self.pretrained:
            halves = [(part.name, half, *worth) for part in self.pretrained.parts for half, worth in part.worth.items()]
            return pd.DataFrame(halves, columns=["edge", "operation", "value", "stderr"])
        rows = [
            {"edge": edge_title(edge), "operation": edge.operation, "value": value, "stderr": stderr}
            for edge, value, stderr in zip(findings.edges, *estimate, strict=True)
            if edge.operation != NONE
        ]
        return pd.DataFrame(rows)

    @cached_property
    def trials(self) -> "pd.DataFrame | None":
        """A row for each candidate in the order of evaluation, with the fields of `Trial`. None for a supernet."""
        import pandas as pd

        findings = self._findings
        if not isinstance(findings, CandidateFindings):
            return None
        return pd.DataFrame([trial.model_dump() for trial in findings.candidates])

    def predict(self, images: Any) -> np.ndarray:
        """An answer for each image, in the form of the training labels: a class, a row of 0 and 1, or numbers."""
        return self._served.decide(images)

    def predict_proba(self, images: Any) -> np.ndarray:
        """Probabilities shaped (images, classes), in the order of `classes`."""
        if self.task == "regression":
            raise InputError("A model of numbers has no probabilities. Use `predict`.")
        return self._served.predictions(images)

    def evaluate(self, data: Any, labels: Any = None) -> dict[str, Score]:
        """Every metric on other labelled images, by name, as one split of `metrics` has them.

        Args:
            data: `(images, labels)`, a Dataset, a labelled folder or an `.npz` file. Of several splits, the last is
                taken. Copies of the training images are not looked for.
            labels: If `data` is only the images.
        """
        return self._served.evaluate(data if labels is None else (data, labels)).metrics

    def export(self, path: str | Path = "pt2", images: Any = None) -> Path:
        """Write a file that runs without lnas, once it is seen to compute what `model` does, and return its path.

        The file includes your Dataset's last `Normalize`, if `model.json` has it. `model` does not.

        Args:
            path: One that ends in `.pt2` or `.onnx` gets `model` as it is now. `pt2` or `onnx` alone stands for the
                run's own file, which is written if the run lacks it.
            images: What the file is compared on. By default, noise.
        """
        if str(path).lower() in ("pt2", "onnx"):
            return self._serve().complete(f"model.{str(path).lower()}", images)
        return self._served.export(Path(path).expanduser().absolute(), images)

    @cached_property
    def _findings(self) -> Findings | None:
        path = self.folder / "search.json"
        return Findings.read(storage.read_json(path)) if path.exists() else None

    @cached_property
    def _served(self) -> Served:
        return self._serve()

    def _serve(self) -> Served:
        return build.served(self.folder, self._objects)
