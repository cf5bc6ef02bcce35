"""What a method is asked to solve, and the means that it has for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest
from math import ceil
from pathlib import Path
from typing import Any

from lnas.core.architecture import Architecture
from lnas.core.clock import Clock, Timetable
from lnas.core.errors import InputError
from lnas.core.targets import is_table
from lnas.core.task import Task
from lnas.data.base import Data, Split
from lnas.data.sheet import Sheet
from lnas.data.table import Table
from lnas.data.views import Shrunk
from lnas.methods.settings import Retrain, Settings
from lnas.serving import export
from lnas.spaces.base import Size, Space
from lnas.spaces.budget import Budget
from lnas.spaces.cut_sizer import CutSizer
from lnas.spaces.device import DeviceSpace
from lnas.spaces.device_sizer import DeviceSizer
from lnas.spaces.sizer import Sizer
from lnas.spaces.tariff import Tariff
from lnas.tasks import objective_of
from lnas.training.cluster import Cluster
from lnas.training.evaluators import Evaluator, ProxyData, TableEvaluator, TrainingEvaluator
from lnas.training.fitting import Fitter
from lnas.training.origin import Origin
from lnas.training.pace import Pace
from lnas.training.recipe import Recipe
from lnas.training.store import Store
from lnas.training.watchers import Watchers

PROXY_EPOCHS = 4
FULL_DATA, NARROWEST = 50_000, 16
"""An automatic size is the space's largest from this many images on, and never narrower than this."""
SHORTLIST_VALIDATION = 0.1
MUON_STEPS, MUON_IMAGES = 1 / 3, 5_000
"""Muon learns few images by heart in this share of the others' steps. From this many on, it gains from every epoch."""


@dataclass(frozen=True)
class Problem:
    """Data, a space and a budget. A method reads `space`, `proxy`, `sizer` and `evaluator()`, and never the test."""

    data: Data
    space: Space
    """Its `sample(rng)` and `mutate(architecture, rng)` give architectures, and `network` builds one."""
    settings: Settings
    """The seed, the budget and the recipes."""
    store: Store
    table: Table | None = None
    watchers: Watchers = field(default_factory=Watchers)
    reads_data: bool = True
    """False where a table gives every score and nothing is retrained."""
    clock: Clock = field(default_factory=Clock)
    """`clock.left` is the seconds that `budget.time` leaves for the present stage, or else infinity."""
    tariff: Tariff = field(default_factory=Tariff)
    timetable: Timetable = field(default_factory=Timetable)
    origin: Origin | None = None
    """The run whose model is fine-tuned."""

    def part(self, name: str, **changes: Any) -> "Problem":
        """For a study: the same in a folder of its own, with some settings replaced."""
        return replace(self, settings=replace(self.settings, **changes), store=self.store.child(name))

    @property
    def cluster(self) -> Cluster:
        return self.store.cluster

    @property
    def shows_progress(self) -> bool:
        return self.settings.progress and self.cluster.is_rank_zero

    @property
    def looks_up(self) -> bool:
        return self.settings.evaluator.kind == "table"

    @cached_property
    def task(self) -> Task:
        """Of the deployed network, with the metric that `auto` stands for."""
        task = self.table.task if self.table and not self.reads_data else self.data.task
        task = replace(task, metric=self.settings.metric)
        return replace(task, metric=objective_of(task).metric)

    @cached_property
    def proxy(self) -> ProxyData:
        """What the search works on: `task`, and the splits `train` and `valid`, at the search's resolution."""
        task, side = self.task, self.settings.search.image_size
        train, valid = self.splits(self.settings.search)
        if valid is None:
            raise InputError("search.valid_fraction=0 leaves nothing to validate on.")
        if side and self.data.modality == "images" and (longest := max(task.shape[1:])) > side:
            height, width = (max(1, round(length * side / longest)) for length in task.shape[1:])
            train, valid = Shrunk(train, (height, width)), Shrunk(valid, (height, width))
            task = replace(task, shape=(task.shape[0], height, width))
        # Release 0.2 had only the plain metric, and its candidates are still found by their names.
        aim = "" if task.metric == objective_of(task).plain_metric else task.metric
        return ProxyData(task, train, valid, self.data.fingerprint() + aim)

    @cached_property
    def sizer(self) -> Sizer:
        """Fits architectures to the budget. `sizer.admits(architecture)` says whether one can be deployed."""
        retrain, shortlist, largest = self.settings.retrain, self.settings.shortlist, self.space.largest
        asked = (retrain.channels, retrain.cells)
        if self.origin:
            asked = self.origin.member["channels"], self.origin.member["cells"]
        automatic = self._automatic_size() if "auto" in asked else largest
        choices = zip(asked, automatic, largest, strict=True)
        size = Size(*(auto if value == "auto" else int(value or top) for value, auto, top in choices))
        self.space.check_size(size, "retrain")
        copies = shortlist.size if shortlist.combine == "vote" else 1
        kind = CutSizer if self.space.inherits else DeviceSizer if isinstance(self.space, DeviceSpace) else Sizer
        budget = self._trainable(self.settings.budget)
        return kind(self.space, self.task, size, budget, copies, self.tariff, self.latencies, bool(self.origin))

    @cached_property
    def sizers(self) -> list[Sizer]:
        """One for each of several budgets. `sizer` has the loosest."""
        points = self.sizer.budget.points
        return [replace(self.sizer, budget=point) for point in points] if len(points) > 1 else [self.sizer]

    @cached_property
    def latencies(self) -> dict[str, float] | None:
        """The table that `budget.device` names, if it names one."""
        budget = self.settings.budget
        if not is_table(budget.device):
            return None
        if self.space.is_sized:
            raise InputError(f"No table lists space={self.space.name}. Set budget.device to a function instead.")
        return Sheet(Path(str(budget.device))).milliseconds(budget.column)

    @property
    def baselines(self) -> list[Architecture]:
        """What a search starts from: each budget's likeliest first, and then the others."""
        by_place = zip_longest(*(sizer.baselines() for sizer in self.sizers))
        return list(dict.fromkeys(filter(None, chain.from_iterable(by_place))))

    @property
    def stock(self) -> Architecture | None:
        """The hand-made network that a searched one has to beat on validation data, where the space has one."""
        if not (self.space.is_sized and self.settings.retrain.epochs and self.sizer.copies == 1):
            return None
        return self.sizer.stock() if self.splits(self.retraining)[1] else None

    @property
    def exports(self) -> list[str]:
        """The files that the trained model is written to, before any quantisation."""
        wanted = self.settings.export
        if self.data.modality != "images":
            return []
        is_needed = bool(wanted.int8) or self.settings.budget.is_measured
        has_onnx = export.wants_onnx(wanted.onnx) and (wanted.pt2 or is_needed or wanted.onnx is True)
        return [export.PT2] * wanted.pt2 + [export.FLOAT_ONNX if wanted.int8 else export.ONNX] * has_onnx

    def paces(self, share: float = 1.0) -> list[Pace]:
        """Under `budget.time`, the callback that ends a training after this share of the stage's time."""
        with self.clock.limited(share):
            return [Pace(self.clock.end, self.cluster)] if self.clock else []

    def evaluator(self, epochs: int = PROXY_EPOCHS, curves: bool = False) -> Evaluator:
        """A function from architectures to their trials, which trains each for `epochs` or looks it up.

        `trainer.max_epochs` overrides `epochs`. Ranks share the work, and a resumed run repeats none of it.
        """
        if self.looks_up:
            assert self.table
            return TableEvaluator(self.table)
        # Networks that all fill one budget differ by less than the noise of a metric.
        by_loss = isinstance(self.space, DeviceSpace) and not curves
        return self.training(self.settings.trainer.get("max_epochs") or epochs, curves, by_loss)

    def training(self, epochs: int, curves: bool = False, by_loss: bool = False) -> TrainingEvaluator:
        settings = self.settings
        return TrainingEvaluator(
            space=self.space,
            data=self.proxy,
            recipe=settings.search,
            fitter=self.fitter,
            arguments=settings.trainer | {"max_epochs": epochs},
            folder=self.store.folder / "candidates",
            shared=self.store.shared,
            seed=settings.seed,
            compile=settings.compile,
            curves=curves,
            by_loss=by_loss,
            clock=self.clock,
        )

    @cached_property
    def fitter(self) -> Fitter:
        store, arguments = self.store, {"precision": self.settings.hardware.precision}
        return Fitter(self.cluster, self.data.batch_size, store.folder, arguments, self.watchers, store.exports_again)

    @cached_property
    def retraining(self) -> Retrain:
        """The recipe with a number for `epochs`, and with a validation split if a shortlist is ranked by one."""
        recipe, shortlist = self.settings.retrain, self.settings.shortlist
        is_ranked = shortlist.size > 1 and (shortlist.combine == "best" or shortlist.selection == "adaptive")
        if is_ranked and not recipe.valid_fraction:
            recipe = replace(recipe, valid_fraction=SHORTLIST_VALIDATION)
        if recipe.epochs != "auto":
            return recipe
        # Where time is set aside, the clock decides.
        most = ceil(self.space.retraining_epochs[1] * objective_of(self.task).effective_share())
        usual = self._usual_epochs(recipe)
        return replace(recipe, epochs=max(most, usual) if self.settings.budget.time else usual)

    @property
    def wanted_epochs(self) -> int:
        """What the retraining would take without `budget.time`."""
        epochs = self.settings.retrain.epochs
        return self._usual_epochs(self.retraining) if epochs == "auto" else epochs

    def splits(self, recipe: Recipe) -> tuple[Split, Split | None]:
        train, valid = self.data.holdout(recipe.valid_fraction, recipe.subsample)
        self.fitter.batches(train, recipe.batch_size or self.data.batch_size, train=True)  # Refuses too few images.
        return train, valid

    def epochs_for(self, steps: int, recipe: Recipe, limits: Sequence[int]) -> int:
        """The epochs that make about `steps` steps, within the limits."""
        size = recipe.batch_size or self.data.batch_size
        batches = max(1, len(self.data.holdout(recipe.valid_fraction, recipe.subsample)[0]) // size)
        return min(max(ceil(steps / batches), limits[0]), limits[1])

    def _usual_epochs(self, recipe: Recipe) -> int:
        # With uneven classes, further steps only learn the rare examples by heart.
        steps = self.space.retraining_steps * objective_of(self.task).effective_share()
        fewest, most = self.space.retraining_epochs
        if recipe.optimizer == "muon" and self.data.modality == "images":
            images = len(self.data.holdout(recipe.valid_fraction, recipe.subsample)[0])
            steps, fewest = steps * MUON_STEPS, ceil(fewest * min(1, images / MUON_IMAGES))
        return self.epochs_for(round(steps), recipe, (fewest, most))

    def _trainable(self, budget: Budget) -> Budget:
        if not (most := self.timetable.macs):
            return budget
        if isinstance(budget.macs, tuple):
            return replace(budget, macs=tuple(min(most, each) for each in budget.macs))
        return replace(budget, macs=min(most, budget.macs or most))

    def _automatic_size(self) -> Size:
        largest = self.space.largest
        if (
            self.data.modality != "images"
            or self.space.is_sized
            or (self.looks_up and self.settings.retrain.epochs == 0)
        ):
            return largest
        share = (len(self.data.holdout(0)[0]) / FULL_DATA) ** (1 / 3)
        floor = (NARROWEST, max(self.space.cells, self.space.smallest.cells))
        size = Size(*(min(top, max(low, round(top * share))) for top, low in zip(largest, floor, strict=True)))
        # A budget is filled with width. More depth than suits the data would only train worse.
        return size._replace(channels=largest.channels) if self.settings.budget else size
