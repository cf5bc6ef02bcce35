"""What a method works with: its settings, space, data and folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any

from lnas.core import storage
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.data.base import Data, Split, digest
from lnas.data.table import Table
from lnas.data.views import Shrunk
from lnas.methods.settings import Settings
from lnas.spaces.base import Size, Space
from lnas.spaces.budget import Sizer
from lnas.training.cluster import Cluster
from lnas.training.evaluators import Evaluator, ProxyData, TableEvaluator, TrainingEvaluator
from lnas.training.fitting import Fitter
from lnas.training.recipe import Recipe

Record = dict[str, Any]
"""The content of a JSON file."""

DEPENDS = "depends"
FULL_DATA, NARROWEST = 50_000, 16
"""An automatic size is the space's largest from this many images on, and never narrower than this."""


@dataclass(frozen=True)
class Run:
    settings: Settings
    space: Space
    data: Data
    folder: Path
    cluster: Cluster = field(default_factory=Cluster)
    logger: Callable[..., Any] | None = None
    shared: Path | None = None
    """Where related runs keep the candidates that any of them has trained."""
    table: Table | None = None
    rehearsed: tuple[str, ...] = ()
    """The sections, of `search` and `retrain`, that an earlier process has started or finished."""
    exports_again: bool = False
    """The run is finished, and only its exports and report are asked for."""

    def child(self, name: str, **changes: Any) -> "Run":
        """A part of a study, in a folder of its own, with some settings replaced."""
        shared = self.shared or self.folder / "candidates"
        return replace(self, settings=replace(self.settings, **changes), folder=self.folder / name, shared=shared)

    def stage(
        self,
        name: str,
        compute: Callable[[], Record],
        depends: object = None,
        again: bool = False,
        costly: bool = False,
    ) -> Record:
        """`<name>.json`, computed unless an earlier process got that far. Every rank gets rank 0's.

        `depends` is what earlier stages hand to this one, such as a fingerprint of weights. If the stored record was
        computed from something else, the stage is repeated. A record that does not say is kept only if `costly`.
        """
        path, origin = self.folder / f"{name}.json", {} if depends is None else {DEPENDS: digest(depends)}
        is_done = self.cluster.leads and not again and path.exists()
        if is_done and origin:
            recorded = storage.read_json(path).get(DEPENDS)
            is_done = costly if recorded is None else recorded == origin[DEPENDS]
        if not self.cluster.share(is_done):
            record = compute()
            if self.cluster.leads:
                storage.write_json(path, record | origin)
        stored = self.cluster.share(storage.read_json(path) if self.cluster.leads else {})
        return {key: value for key, value in stored.items() if key != DEPENDS}

    def trained(self) -> list[Record]:
        """The outcomes of all candidates that this run has trained."""
        return [storage.read_json(path) for path in sorted(self.folder.glob("candidates/*.json"))]

    @property
    def shows_progress(self) -> bool:
        return self.settings.progress and self.cluster.leads

    @property
    def looks_up(self) -> bool:
        return self.settings.evaluator.kind == "table"

    @cached_property
    def fitter(self) -> Fitter:
        arguments = {"precision": self.settings.hardware.precision}
        return Fitter(self.cluster, self.data.batch_size, self.folder, arguments, self.logger, self.exports_again)

    def evaluator(self, curves: bool = False) -> Evaluator:
        if self.looks_up:
            assert self.table
            return TableEvaluator(self.table)
        return self.training(self.settings.trainer.get("max_epochs") or self.settings.pnas.proxy_epochs, curves)

    def training(self, epochs: int, curves: bool = False) -> TrainingEvaluator:
        s, folder = self.settings, self.folder / "candidates"
        arguments = s.trainer | {"max_epochs": epochs}
        return TrainingEvaluator(
            self.space, self.proxy, s.search, self.fitter, arguments, folder, self.shared, s.seed, s.compile, curves
        )

    @cached_property
    def proxy(self) -> ProxyData:
        """What the search trains and validates on."""
        task, side = self.data.task, self.settings.search.image_size
        train, valid = self.splits(self.settings.search, "search")
        assert valid is not None
        if side and self.data.modality == "images" and (longest := max(task.shape[1:])) > side:
            height, width = (max(1, round(length * side / longest)) for length in task.shape[1:])
            train, valid = Shrunk(train, (height, width)), Shrunk(valid, (height, width))
            task = replace(task, shape=(task.shape[0], height, width))
        return ProxyData(task, train, valid, self.data.fingerprint())

    def splits(self, recipe: Recipe, section: str, validated: bool = True) -> tuple[Split, Split | None]:
        train, valid = self.data.holdout(recipe.valid_fraction, recipe.subsample)
        if validated and valid is None:
            raise InputError(f"{section}.valid_fraction=0 leaves nothing to validate on.")
        self.fitter.batches(train, recipe.batch_size or self.data.batch_size, train=True)  # Refuses too few images.
        return train, valid

    def epochs_for(self, steps: int, recipe: Recipe, limits: Sequence[int]) -> int:
        """The epochs that give about `steps` weight steps on this data."""
        size = recipe.batch_size or self.data.batch_size
        batches = max(1, len(self.data.holdout(recipe.valid_fraction, recipe.subsample)[0]) // size)
        return min(max(ceil(steps / batches), limits[0]), limits[1])

    def sizer(self, task: Task) -> Sizer:
        """For the deployed network."""
        s, largest = self.settings, self.space.largest
        asked, automatic = (s.retrain.channels, s.retrain.cells), largest
        has_images = self.data.modality == "images" and not (self.looks_up and s.retrain.epochs == 0)
        if "auto" in asked and has_images:
            share = (len(self.data.holdout(0)[0]) / FULL_DATA) ** (1 / 3)
            floor = (NARROWEST, max(self.space.cells, self.space.smallest.cells))
            automatic = Size(*(min(top, max(low, round(top * share))) for top, low in zip(largest, floor, strict=True)))
        if s.budget:  # It is filled with width. More depth than suits the data would only train worse.
            automatic = automatic._replace(channels=largest.channels)
        choices = zip(asked, automatic, largest, strict=True)
        size = Size(*(auto if value == "auto" else int(value or top) for value, auto, top in choices))
        self.space.check_size(size, "retrain")
        return Sizer(self.space, task, size, s.budget, s.shortlist.size if s.shortlist.combine == "vote" else 1)
