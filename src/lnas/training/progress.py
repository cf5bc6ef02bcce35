"""Progress bars that span a whole stage, so that the time left is the stage's."""

import sys
from typing import Any

import pytorch_lightning as pl
from tqdm.auto import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} done, {remaining} left{postfix}"


def bar(title: str, total: int, initial: int = 0, shown: bool = True) -> tqdm:
    # In a log file, each refresh is a line.
    pause = 0.2 if sys.stderr.isatty() else 20
    options: dict[str, Any] = {"mininterval": pause, "maxinterval": 60, "miniters": 0, "smoothing": 0.05}
    return tqdm(desc=title, total=total, initial=initial, disable=not shown, bar_format=_FORMAT, **options)


class StageBar(pl.Callback):
    def __init__(self, title: str) -> None:
        self.title = title

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        steps = int(trainer.num_training_batches)
        self.bar = bar(self.title, module.epochs * steps, trainer.current_epoch * steps)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        latest: dict[str, float] = next((row for row in module.history[::-1] if "train_loss" in row), {})
        shown = [f"{name.replace('_', ' ')} {latest[name]:.3f}" for name in ("train_loss", "valid") if name in latest]
        self.bar.set_postfix_str(", ".join([f"epoch {trainer.current_epoch + 1}/{module.epochs}", *shown]), False)
        steps = trainer.current_epoch * int(trainer.num_training_batches) + index + 1
        self.bar.update(max(steps, round(module.time_used * self.bar.total)) - self.bar.n)

    def scoring(self, done: int, total: int) -> None:
        self.bar.set_postfix_str(f"scoring permutation {done}/{total}", refresh=False)
        self.bar.update(0)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()
