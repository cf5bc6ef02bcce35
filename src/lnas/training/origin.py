"""The finished run whose weights a fine-tuning starts from."""

import io
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.core.settings import refusing
from lnas.core.task import Task
from lnas.data.base import Split
from lnas.data.preprocessing import Preprocessing
from lnas.data.splits import ImageSplit
from lnas.training import checkpoints
from lnas.training.classifier import Classifier, final_weights
from lnas.training.inheriting import fit_head

KEPT = "origin"
"""The folder in which a run keeps what it needs of its origin."""
SEEN = "seen.npy"
"""A hash of each image that a model has trained on, which must not test a model that descends from it."""


@dataclass(frozen=True)
class Origin:
    folder: Path

    @cached_property
    def member(self) -> dict[str, Any]:
        """The network's `architecture`, `channels`, `cells` and `stage`."""
        first, *others = self._about["members"]
        if others:
            raise InputError(f"finetune={self.folder} is an ensemble, and only a single network can be fine-tuned.")
        return dict(first)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        with refusing(f"{self.folder / 'model.json'} is damaged: "):
            return Preprocessing.from_json(self._about)

    @cached_property
    def seen(self) -> np.ndarray | None:
        """None for a run of release 0.2."""
        try:
            return np.load(self.folder / SEEN, allow_pickle=False) if (self.folder / SEEN).exists() else None
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{self.folder / SEEN} is damaged: {error}") from error

    def warnings(self, task: Task) -> list[str]:
        """Also refuses a task that the weights cannot take, and weights that cannot be read."""
        if task.shape != self.preprocessing.shape:
            raise InputError(
                f"The model to fine-tune takes images shaped {self.preprocessing.shape}, and these are {task.shape}. "
                "Leave data.image_size and data.channels unset, or match them."
            )
        checkpoints.load(self.folder / self._checkpoint)
        found = []
        if lost := [name for name in self.preprocessing.classes if name not in task.classes]:
            named = ", ".join(lost[:5]) + ", …" * (len(lost) > 5)
            found.append(f"The new data has no {named}, so the fine-tuned model cannot give those answers.")
        if self.seen is None:
            found.append("The first run kept no list of its images. Any that are held out here inflate the scores.")
        return found

    def keep(self, run: Path) -> None:
        for name in ("model.json", self._checkpoint, SEEN):
            if (self.folder / name).exists() and not (run / KEPT / name).exists():
                storage.write(run / KEPT / name, (self.folder / name).read_bytes())

    def start(self, module: Classifier, train: Split, device: torch.device) -> None:
        """For other outputs than the weights were trained for, the head is fitted anew to their features."""
        weights, network = final_weights(checkpoints.load(self.folder / self._checkpoint)), module.network
        is_same = (module.task.kind, module.task.classes) == (self.preprocessing.kind, self.preprocessing.classes)
        fresh = ("auxiliary.",) if is_same else ("auxiliary.", "head.")
        own = network.state_dict()
        taken = {name: weights[name] for name in own if not name.startswith(fresh)}
        if any(own[name].shape != tensor.shape for name, tensor in taken.items()):
            raise InputError("This network's last layer is its own, so it can be fine-tuned only on the same classes.")
        network.load_state_dict(own | taken)
        if not is_same:
            fit_head(module, train, device)

    @property
    def _checkpoint(self) -> Path:
        return Path("checkpoints", f"{Path(self.member['stage']).name}.ckpt")

    @cached_property
    def _about(self) -> dict[str, Any]:
        if not (self.folder / "model.json").exists():
            raise InputError(f"finetune={self.folder} holds no model. Give a finished run that retrained on images.")
        return storage.read_json(self.folder / "model.json")


def note_seen(run: Path, train: Split, origin: Origin | None) -> None:
    if isinstance(train, ImageSplit):
        earlier = [] if origin is None or origin.seen is None else [origin.seen]
        np.save(buffer := io.BytesIO(), np.unique(np.concatenate([train.keys, *earlier])), allow_pickle=False)
        storage.write(run / SEEN, buffer.getvalue())
