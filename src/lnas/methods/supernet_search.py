"""The searches that train one supernet: Shapley-NAS, and first-order DARTS as its baseline."""

from abc import abstractmethod
from dataclasses import replace

from lnas.core.architecture import NONE
from lnas.core.errors import InputError, RunError
from lnas.core.shapley import check_enumerable
from lnas.data.base import Split
from lnas.data.views import Sample
from lnas.methods import rehearsal
from lnas.methods.base import Search
from lnas.methods.context import Record, Run
from lnas.methods.forecast import Forecast
from lnas.training.classifier import seed_torch
from lnas.training.progress import StageBar
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import GradientUpdate, SupernetModule

AUTOMATIC_EPOCHS, AUTOMATIC_UPDATES = (12, 100), 2
USEFUL_EPOCHS, FEWEST_STEPS = 30, 200
"""More passes over few images mostly memorise them, so they are made only to reach the fewest steps."""
WATCHED = 1024
"""The validation images behind the learning curve, which nothing else depends on."""
SURVIVING, COALITION_COST, CANDIDATE_COST = 0.9, 0.08, 0.5
"""For the forecast alone: the usual share of removals before truncation, and what a scored image and a derived cell
cost beside the supernet's weight step."""


class SupernetSearch(Search):
    @abstractmethod
    def update(self, run: Run, valid: Split) -> ShapleyUpdate | GradientUpdate:
        """The callback that moves α."""

    @abstractmethod
    def extra_images(self, run: Run, images: int) -> float:
        """The cost of moving α, in images of the weight step."""

    def masking(self, run: Run) -> float:
        return 0.0

    def needs_data(self, run: Run) -> bool:
        return True

    def epochs(self, run: Run) -> int:
        s = run.settings
        if given := s.trainer.get("max_epochs"):
            return int(given)
        wanted, fewest = (run.epochs_for(n, s.search, AUTOMATIC_EPOCHS) for n in (s.search.steps, FEWEST_STEPS))
        return min(wanted, max(fewest, USEFUL_EPOCHS))

    def check(self, run: Run) -> None:
        if any(node.repeats for node in run.space.nodes):
            raise InputError(
                f"A supernet has each edge once, but cells of space={run.space.name} may repeat one. "
                "Search it with experiment=divs_pnas, pnas, divs_evolution or random."
            )
        run.splits(run.settings.search, "search")
        rehearsal.supernet(run, scores_coalitions=isinstance(self, ShapleyNas))
        super().check(run)

    def search(self, run: Run) -> Record:
        s, (task, train, valid, _) = run.settings, run.proxy
        seed_torch(s.seed)
        module = SupernetModule(run.space, task, s.search, s.seed, s.compile, self.masking(run))
        update, shown = self.update(run, valid), []
        if run.shows_progress:
            shown = [Forecast(run, lambda images: self._other_images(run, images)), bar := StageBar("Search")]
            if isinstance(update, ShapleyUpdate):
                update.on_progress = bar.scoring
        arguments = s.trainer | {"max_epochs": self.epochs(run)}
        run.fitter.fit("search", module, train, Sample(valid, WATCHED), [update, *shown], **arguments)
        if not update.history:
            raise RunError("The search ended before it scored any operation. Raise the limits under `trainer`.")
        work = {
            name: {unit: sum(row.get(unit, 0) for row in rows) for unit in ("images", "seconds")}
            for name, rows in (("weights", module.history), ("coalitions", update.history))
        }
        return {
            "seconds": sum(part["seconds"] for part in work.values()),
            "epochs": {"planned": self.epochs(run), "trained": len(module.history)},
            "edges": run.space.candidates.edges,
            "alpha": module.supernet.alpha.tolist(),
            "updates": update.history,
            "work": work | {"compile_seconds": module.executor.compile_seconds},
        }

    def _other_images(self, run: Run, images: int) -> float:
        screen, deeper = run.settings.screen, run.sizer(run.data.task).size.cells / run.space.cells
        epochs = screen.size * screen.epochs * deeper * CANDIDATE_COST if screen.size > 1 else 0
        return self.extra_images(run, images) + epochs * images / self.epochs(run)


class ShapleyNas(SupernetSearch):
    title = "Shapley-NAS"

    def settings(self, run: Run) -> Shapley:
        """Small data gets more automatic epochs, which should not multiply the scoring."""
        shapley = run.settings.shapley
        if shapley.warmup_epochs is None and not run.settings.trainer.get("max_epochs"):
            return replace(shapley, warmup_epochs=self.epochs(run) - AUTOMATIC_UPDATES)
        return shapley

    def check(self, run: Run) -> None:
        if run.settings.shapley.sampling == "exact":
            check_enumerable(_players(run))
        self.settings(run).warmup(self.epochs(run))
        super().check(run)

    def masking(self, run: Run) -> float:
        return run.settings.shapley.masking

    def update(self, run: Run, valid: Split) -> ShapleyUpdate:
        return ShapleyUpdate(self.settings(run), valid, run.settings.hardware.side_by_side)

    def extra_images(self, run: Run, images: int) -> float:
        s, players, epochs = self.settings(run), _players(run), self.epochs(run)
        removals = players * min(s.reach, SURVIVING if s.threshold else 1)
        coalitions = 2**players if s.sampling == "exact" else s.permutations * removals
        batch = min(s.batch_size, len(run.proxy.valid))
        return (epochs - s.warmup(epochs)) * coalitions * batch * COALITION_COST


class FirstOrderDarts(SupernetSearch):
    title = "DARTS"

    def update(self, run: Run, valid: Split) -> GradientUpdate:
        s = run.settings
        size = s.search.batch_size or run.data.batch_size
        return GradientUpdate(run.fitter.batches(valid, size, train=True, seed=s.seed), s.darts)

    def extra_images(self, run: Run, images: int) -> float:
        return 0  # The α step runs inside the timed weight step.


def _players(run: Run) -> int:
    return sum(edge.operation != NONE for edge in run.space.candidates.edges)
