"""What the command line asks of a method, and the path that all searches share from their findings to a result."""

import time
from abc import ABC, abstractmethod
from typing import ClassVar

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError
from lnas.core.task import Task
from lnas.methods import retraining
from lnas.methods.choosing import ranking
from lnas.methods.context import Record, Run
from lnas.report import export, page
from lnas.report.findings import findings


class Method(ABC):
    @abstractmethod
    def check(self, run: Run) -> None:
        """Raise InputError for whatever would stop the run later."""

    @abstractmethod
    def result(self, run: Run) -> Record:
        """Do the work that is not done yet."""

    def needs_data(self, run: Run) -> bool:
        return not run.looks_up or run.settings.retrain.epochs != 0

    def task(self, run: Run) -> Task:
        if self.needs_data(run):
            return run.data.task
        assert run.table
        return run.table.task

    def __call__(self, run: Run) -> Record:
        """Finish the run. `result.json` is the last file to be written."""

        def finish() -> Record:
            result = self.result(run)
            if run.cluster.leads:
                export.write_architecture(run.folder, result)
                if run.settings.export.report:
                    page.write(run.folder, result)
            return result

        return run.stage("result", finish)


class Search(Method):
    """A subclass supplies `search`. Its record has either `alpha` or `candidates`, as docs/formats.md describes."""

    title: ClassVar[str]

    @abstractmethod
    def search(self, run: Run) -> Record: ...

    def check(self, run: Run) -> None:
        sizer = run.sizer(self.task(run))
        if run.settings.budget:
            _ = sizer.prices  # Refuses a budget that nothing meets.
        retraining.check(run)

    def found(self, run: Run) -> Record:
        def search() -> Record:
            started = time.perf_counter()
            record = self.search(run)
            return {
                "method": self.title,
                "world_size": run.cluster.world,
                "seconds": time.perf_counter() - started,
            } | record

        return run.stage("search", search)

    def result(self, run: Run) -> Record:
        found, task = self.found(run), self.task(run)
        sizer = run.sizer(task)
        architectures, scores, screened = ranking(run, sizer, found)
        result: Record = {key: found[key] for key in ("method", "world_size", "alpha", "work") if key in found}
        result |= retraining.deliver(run, sizer, architectures, scores)
        result |= {"seed": run.settings.seed, "search_seconds": found["seconds"]}
        if screened:
            result["screen"] = screened
            # Ranks train different cells side by side, and a supernet's seconds are those of the clock.
            result["search_seconds"] += sum(row["seconds"] for row in screened) / found["world_size"]
        if run.table:
            try:
                result["benchmark"] = {
                    "score": run.table.name,
                    **run.table.report(Architecture.parse(result["architecture"])),
                }
            except InputError as error:  # A search of hours is not lost for want of one row.
                result["warnings"] = [str(error)]
        if "candidates" in found:
            known = {row["architecture"]: row["score"] for row in found["candidates"]}
            result["evaluated"] = list(known)
            if result["measured"] is None:
                result["valid"] = known[result["architecture"]]
                result["test"] = result.get("benchmark", {}).get("test") if run.looks_up else None
                result["measured"] = "the table" if run.looks_up else "proxy training"
        result["warnings"] = [*result.get("warnings", []), *findings(result, found)]
        return result


class Given(Search):
    """No search: retrain the architecture that the settings name."""

    title = "Retraining"

    def check(self, run: Run) -> None:
        if run.settings.architecture is None:
            raise InputError("Set architecture= to a published name, a file or a run's folder.")
        architecture = Architecture.parse(run.settings.architecture)
        run.space.check(architecture)
        run.sizer(self.task(run)).size_for(architecture)
        if run.settings.shortlist.size > 1:
            raise InputError("shortlist.size needs a search to choose from. Use reuse=<run> in place of architecture=.")
        retraining.check(run)

    def search(self, run: Run) -> Record:
        return {"architecture": run.settings.architecture}
