"""The searches that train one supernet: Shapley-NAS, and first-order DARTS as its baseline."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import pytorch_lightning as pl

from lnas.core.clock import Timetable
from lnas.core.errors import InputError, RunError
from lnas.core.findings import SupernetFindings, Update
from lnas.core.settings import Count, Fraction, settings
from lnas.core.shapley import check_enumerable
from lnas.data.views import Sample
from lnas.methods import forecast, rehearsal
from lnas.methods.base import Search
from lnas.methods.forecast import Forecast
from lnas.methods.problem import Problem
from lnas.training.classifier import seed_torch
from lnas.training.progress import StageBar
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import Darts, GradientUpdate, SupernetModule

AUTOMATIC_EPOCHS, AUTOMATIC_UPDATES = (12, 100), 2
USEFUL_EPOCHS, FEWEST_STEPS = 30, 200
"""More passes over few images mostly memorise them, so they are made only to reach the fewest steps."""
WATCHED = 1024
"""The validation images behind the learning curve, which nothing else depends on."""
SURVIVING, COALITION_COST, CANDIDATE_COST = 0.9, 0.08, 0.5
"""For the forecast alone: the usual share of removals before truncation, and what a scored image and a derived cell
cost beside the supernet's weight step."""
WEIGHTS_SHARE, FEWEST_PERMUTATIONS = 0.65, 2
"""Of a search's time under `budget.time`. Scoring gets the rest, and a screen as much as both."""


class SupernetSearch(Search):
    """Lightning trains the supernet's weights, and a callback moves α."""

    needs_data = True

    def search(self, problem: Problem) -> SupernetFindings:
        settings, proxy, epochs = problem.settings, problem.proxy, self.epochs(problem)
        seed_torch(settings.seed)
        module = SupernetModule(problem.space, proxy.task, settings.search, settings.seed, settings.compile)
        update = self.update(problem)
        callbacks = [*problem.paces(WEIGHTS_SHARE * _share(problem)), update, *self._progress(problem, update)]
        arguments = settings.trainer | {"max_epochs": epochs}
        watched = None if problem.space.inherits else Sample(proxy.valid, WATCHED)
        problem.fitter.fit("search", module, proxy.train, watched, callbacks, problem.space, **arguments)
        if not update.history:
            raise RunError("The search ended before it scored any operation. Raise the limits under `trainer`.")
        work = {
            name: {unit: sum(row.get(unit, 0) for row in rows) for unit in ("images", "seconds")}
            for name, rows in (("weights", module.history), ("coalitions", update.history))
        }
        return SupernetFindings(
            alpha=module.supernet.preferences(),
            updates=[Update.read(row) for row in update.history],
            epochs={"planned": epochs, "trained": len(module.history)},
            seconds=sum(part["seconds"] for part in work.values()),
            work=work | {"compile_seconds": module.executor.compile_seconds},
        )

    @abstractmethod
    def update(self, problem: Problem) -> ShapleyUpdate | GradientUpdate:
        """The callback that moves α."""

    def epochs(self, problem: Problem) -> int:
        if given := problem.settings.trainer.get("max_epochs"):
            return int(given)
        if problem.space.inherits:  # It is trained already.
            return 1
        recipe = problem.settings.search
        wanted, fewest = (problem.epochs_for(steps, recipe, AUTOMATIC_EPOCHS) for steps in (recipe.steps, FEWEST_STEPS))
        return min(wanted, max(fewest, USEFUL_EPOCHS))

    def check(self, problem: Problem) -> None:
        if any(node.repeats for node in problem.space.nodes):
            raise InputError(
                f"A supernet has each edge once, but cells of space={problem.space.name} may repeat one. "
                "Search it with experiment=divs_pnas, pnas, divs_evolution or random."
            )
        rehearsal.supernet(problem, scoring=self if isinstance(self, Shapley) else None)

    def scoring_images(self, problem: Problem) -> float:
        """For the forecast: the cost of moving α outside the weight steps, in images of a weight step."""
        return 0

    def _progress(self, problem: Problem, update: pl.Callback) -> list[pl.Callback]:
        if not problem.shows_progress:
            return []
        bar = StageBar("Search")
        if isinstance(update, ShapleyUpdate):
            update.on_progress = bar.scoring
        if problem.space.inherits:  # Its search takes seconds, and then the retraining's bar tells the time.
            return [bar]
        return [Forecast(problem, partial(self._other_images, problem)), bar]

    def _other_images(self, problem: Problem, images: int) -> float:
        screen, deeper = problem.settings.screen, problem.sizer.size.cells / problem.space.cells
        screen_epochs = screen.size * screen.epochs * deeper * CANDIDATE_COST if screen.size > 1 else 0
        return self.scoring_images(problem) + screen_epochs * images / self.epochs(problem)


@settings
class ShapleyNas(SupernetSearch, Shapley):
    """Shapley-NAS (Xiao et al. 2022): α follows each operation's Shapley value in the supernet. The default method."""

    title = "Shapley-NAS"

    permutations: Count = 40
    masking: Fraction = 0.3

    def update(self, problem: Problem) -> ShapleyUpdate:
        return ShapleyUpdate(self._scheduled(problem), problem.proxy.valid, problem.settings.hardware.side_by_side)

    def check(self, problem: Problem) -> None:
        if self.sampling == "exact":
            check_enumerable(_players(problem))
        self._scheduled(problem).warmup(self.epochs(problem))
        super().check(problem)

    def haste(self, problem: Problem, seconds: float) -> Timetable:
        supernet = problem.space.supernet(problem.proxy.task)
        players, coalition = len(supernet.players), forecast.coalition_seconds(problem, supernet, self)
        if self.sampling == "exact":
            return Timetable(least=2**players * coalition)
        order = max(1, players * self.reach) * coalition
        affordable = int((1 - WEIGHTS_SHARE) * _share(problem) * seconds / order)
        permutations = min(self.permutations, max(FEWEST_PERMUTATIONS, affordable))
        return Timetable(method={"permutations": permutations}, least=permutations * order)

    def scoring_images(self, problem: Problem) -> float:
        players, epochs = _players(problem), self.epochs(problem)
        removals = players * min(self.reach, SURVIVING if self.threshold else 1)
        coalitions = 2**players if self.sampling == "exact" else self.permutations * removals
        updates = epochs - self._scheduled(problem).warmup(epochs)
        return updates * coalitions * min(self.batch_size, len(problem.proxy.valid)) * COALITION_COST

    def _scheduled(self, problem: Problem) -> Shapley:
        """Small data gets more automatic epochs, which should not multiply the scoring."""
        if self.warmup_epochs is None and not problem.settings.trainer.get("max_epochs"):
            return replace(self, warmup_epochs=max(0, self.epochs(problem) - AUTOMATIC_UPDATES))
        return self


@settings
class FirstOrderDarts(SupernetSearch, Darts):
    """First-order DARTS (Liu, Simonyan and Yang 2019): α follows the gradient of the validation loss."""

    title = "DARTS"

    def check(self, problem: Problem) -> None:
        if problem.space.inherits:
            raise InputError("DARTS mixes rival operations, and space=pretrained has none. Use method=shapley.")
        super().check(problem)

    def update(self, problem: Problem) -> GradientUpdate:
        size = problem.settings.search.batch_size or problem.data.batch_size
        batches = problem.fitter.batches(problem.proxy.valid, size, train=True, seed=problem.settings.seed)
        return GradientUpdate(batches, self)


def _players(problem: Problem) -> int:
    return len(problem.space.player_edges)


def _share(problem: Problem) -> float:
    """Of the search's time, for the supernet."""
    return 0.5 if problem.settings.screen.size > 1 else 1.0
