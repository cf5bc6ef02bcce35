"""What the command line asks of a method, and the path that all searches share from their findings to a result."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import ClassVar

from lnas.core.architecture import Architecture
from lnas.core.errors import InputError, RunError
from lnas.core.task import Task
from lnas.methods import rehearsal, retraining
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
                    with _costing_no_result(result, "The report could not be written"):
                        page.write(run.folder, result)
            return result

        return run.stage("result", finish, again=run.exports_again)


class Search(Method):
    """A subclass supplies `search`. Its record has either `alpha` or `candidates`, as docs/formats.md describes."""

    title: ClassVar[str] = ""
    """What the result calls the method, if not by its class's name."""

    @abstractmethod
    def search(self, run: Run) -> Record: ...

    def check(self, run: Run) -> None:
        sizer = run.sizer(self.task(run))
        retraining.check(run)
        rehearsal.retraining(run, sizer)
        if run.settings.budget:
            _ = sizer.prices  # Refuses a budget that nothing meets.

    def found(self, run: Run) -> Record:
        def search() -> Record:
            started = time.perf_counter()
            record = _completed(run, self.search(run))
            title, seconds = self.title or type(self).__name__, time.perf_counter() - started
            return {"method": title, "world_size": run.cluster.world, "seconds": seconds} | record

        return run.stage("search", search)

    def result(self, run: Run) -> Record:
        found, task = self.found(run), self.task(run)
        sizer = run.sizer(task)
        architectures, scores, screened = ranking(run, sizer, found)
        result: Record = {key: found[key] for key in ("method", "world_size", "alpha", "work") if key in found}
        result |= retraining.deliver(run, sizer, architectures, scores)
        result |= {"seed": run.settings.seed, "search_seconds": found["seconds"]}
        result["warnings"] = list(result.get("warnings", []))
        if screened:
            result |= {"screen": screened, "proxy_examples": _examples(run.trained())}
            # Ranks train different cells side by side, and a supernet's seconds are those of the clock.
            result["search_seconds"] += sum(row["seconds"] for row in screened) / found["world_size"]
        if run.table:
            try:
                result["benchmark"] = {
                    "score": run.table.name,
                    **run.table.report(Architecture.parse(result["architecture"])),
                }
            except InputError as error:  # A search of hours is not lost for want of one row.
                result["warnings"].append(str(error))
        if "candidates" in found:
            result |= self._of_candidates(run, found, result)
        with _costing_no_result(result, "The result could not be checked"):
            result["warnings"] += findings(result, found)
        return result

    def _of_candidates(self, run: Run, found: Record, result: Record) -> Record:
        known = {row["architecture"]: row["score"] for row in found["candidates"]}
        added = {"evaluated": list(known), "score": known.get(result["architecture"])}
        # A stored search may not say. The scores of the built-in methods always are the metric.
        if found.get("is_metric", type(self).__module__.startswith("lnas.")):
            added["proxy_examples"] = found.get("examples")
            if result["measured"] is None:
                added |= {"valid": added["score"], "valid_examples": found.get("examples")}
                added["test"] = result.get("benchmark", {}).get("test") if run.looks_up else None
                added["measured"] = "the table" if run.looks_up else "proxy training"
            del added["score"]
        return added


def _completed(run: Run, record: Record) -> Record:
    """With whatever a method may leave out, and with its architectures in their one spelling."""
    if not isinstance(record, dict) or not record.keys() & {"alpha", "candidates", "architecture"}:
        raise RunError('A method\'s `search` must return a dict with "alpha" or "candidates". See docs/formats.md.')
    if "alpha" in record:
        return {"edges": run.space.candidates.edges, "updates": []} | record
    if "candidates" not in record:
        return record
    rows = [row | {"architecture": str(Architecture.parse(str(row["architecture"])))} for row in record["candidates"]]
    return record | {"candidates": rows} | _origin(run, rows)


def _origin(run: Run, rows: list[Record]) -> Record:
    """Whether the scores are the task's metric, which only training or the table gives, and not the method's own."""
    scored = [row for row in rows if row["score"] is not None and math.isfinite(row["score"])]
    best = max(scored, key=lambda row: row["score"], default=None)
    if best and run.looks_up and run.table:
        with suppress(InputError):
            return {"is_metric": bool(run.table.score(Architecture.parse(best["architecture"])) == best["score"])}
    elif best:
        cell = str(run.space.canonical(Architecture.parse(best["architecture"])))
        if same := [each for each in run.trained() if (each["architecture"], each["score"]) == (cell, best["score"])]:
            return {"is_metric": True, "examples": _examples(same)}
    return {"is_metric": False}


def _examples(outcomes: list[Record]) -> int | None:
    return next(filter(None, (outcome.get("examples") for outcome in outcomes)), None)


@contextmanager
def _costing_no_result(result: Record, failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever went wrong, resuming would only repeat it.
        result["warnings"] = [*result.get("warnings", []), f"{failure}: {type(error).__name__}: {error}"]


class Given(Search):
    """No search: retrain the architecture that the settings name."""

    title = "Retraining"

    def check(self, run: Run) -> None:
        if run.settings.architecture is None:
            raise InputError("Set architecture= to a published name, a file or a run's folder.")
        architecture = Architecture.parse(run.settings.architecture)
        run.space.check(architecture)
        if run.settings.shortlist.size > 1:
            raise InputError("shortlist.size needs a search to choose from. Use reuse=<run> in place of architecture=.")
        sizer = run.sizer(self.task(run))
        retraining.check(run)
        rehearsal.retraining(run, sizer, architecture)
        sizer.size_for(architecture)  # Refuses a budget that it cannot meet.

    def search(self, run: Run) -> Record:
        return {"architecture": run.settings.architecture}
