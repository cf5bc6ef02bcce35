"""What a search method is: one function from a problem to findings."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from lnas.core.architecture import Architecture
from lnas.core.clock import Timetable
from lnas.core.errors import InputError
from lnas.core.findings import Choice, Findings
from lnas.core.settings import settings
from lnas.methods.problem import Problem


class Search(ABC):
    """A search method. Its fields are its settings. Budgets, retraining, exports and the report come with it."""

    title: ClassVar[str] = ""
    """What the result calls the method, if not by its class's name."""
    needs_data: ClassVar[bool] = False
    """Whether it needs the data even where a table scores the candidates."""

    @abstractmethod
    def search(self, problem: Problem) -> Findings | Mapping[str, Any]:
        """Return `CandidateFindings` or `SupernetFindings`, or the same keys as a dict. Every rank calls it."""

    def check(self, problem: Problem) -> None:  # noqa: B027 (Most methods have nothing to refuse.)
        """Raise InputError for whatever would stop the search later."""

    def haste(self, problem: Problem, seconds: float) -> Timetable:
        """What must change for the search to take about this long. In any case, evaluators stop when time is up."""
        return Timetable()


@settings
class Given(Search):
    """No search: retrain one architecture."""

    title = "Retraining"

    architecture: str | None = None

    @property
    def chosen(self) -> Architecture:
        if self.architecture is None:
            raise InputError("Set architecture= to a published name, a file or a run's folder.")
        return Architecture.parse(self.architecture)

    def check(self, problem: Problem) -> None:
        problem.space.check(self.chosen)
        if problem.settings.shortlist.size > 1:
            raise InputError("shortlist.size needs a search to choose from. Use reuse=<run> in place of architecture=.")

    def search(self, problem: Problem) -> Choice:
        return Choice(architecture=self.chosen)


def given_architecture(method: object) -> Architecture | None:
    return method.chosen if isinstance(method, Given) else None
