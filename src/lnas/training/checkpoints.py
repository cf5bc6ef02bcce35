"""Checkpoints that are written atomically, hold only plain types and tensors, and carry a format version."""

import io
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.data.base import digest


def load(path: Path) -> dict[str, Any]:
    try:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The reader raises whatever a cut or foreign file happens to trip.
        raise InputError(
            f"The checkpoint {path} is damaged ({type(error).__name__}). Restore it from a copy, or delete it to "
            "repeat that stage. Nothing was changed."
        ) from error
    storage.check_format(path, checkpoint.get("format") if isinstance(checkpoint, dict) else None)
    return checkpoint


def fingerprint(model: torch.nn.Module) -> str:
    """Of the weights, for a stage that depends on them."""
    return digest(*(tensor.cpu().numpy() for tensor in model.state_dict().values()))


class AtomicIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # In memory first, so that a full disk is a plain OSError.
        buffer = io.BytesIO()
        torch.save({"format": storage.FORMAT, **checkpoint}, buffer)
        storage.write(Path(path), buffer.getbuffer())

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        return load(Path(path))


class EveryEpoch(pl.callbacks.Checkpoint):
    """Saves after all other end-of-epoch hooks. The metrics are written whole, so a resumed run repeats no row."""

    def __init__(self, checkpoint: Path, metrics: Path) -> None:
        self.checkpoint, self.metrics = checkpoint, metrics
        self.was_stopped = False

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Lightning would train on from a checkpoint at which a callback or a limit of time had ended the stage."""
        trainer.should_stop |= self.was_stopped

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            storage.write_csv(self.metrics, module.history)
        self.was_stopped = trainer.should_stop
        trainer.save_checkpoint(self.checkpoint, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"was_stopped": self.was_stopped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.was_stopped = state["was_stopped"]
