"""The path from data to a model: search, choose, retrain, test, export and report.

A stage whose file is in the run's folder is read and not repeated, and a training goes on from its checkpoint. So the
same path also resumes a run.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from torch import nn

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.findings import Findings, SupernetFindings
from lnas.core.summary import Evaluation, Member, Summary, oriented
from lnas.data.images import ImageData
from lnas.methods import choosing, rehearsal, retraining, summarising
from lnas.methods.base import Given, Search
from lnas.methods.problem import Problem
from lnas.methods.retraining import Retrained
from lnas.nn.network import Network
from lnas.nn.vote import vote
from lnas.report import page
from lnas.report.caveats import caveats
from lnas.serving import export
from lnas.training.checkpoints import fingerprint
from lnas.training.classifier import Classifier, seed_torch
from lnas.training.progress import StageBar


def check(method: Search, problem: Problem) -> None:
    """Refuse whatever would stop the run later, before anything trains."""
    if problem.space.inherits and "retrain" not in problem.store.begun:
        problem.space.check_task(problem.task)
    method.check(problem)
    retraining.check(problem)
    if problem.retraining.epochs:
        export.wants_onnx(problem.settings.export.onnx)
    given = method.chosen if isinstance(method, Given) else None
    rehearsal.retraining(problem, given)
    problem.sizer.check(given)


def run(method: Search, problem: Problem) -> Summary:
    """`_from_data_to_model` does the work, and `conclude` stores its summary."""
    return conclude(problem, partial(_from_data_to_model, method, problem))


def _from_data_to_model(method: Search, problem: Problem) -> Summary:
    # 1. Search: the method gives α for each edge, or scores for whole architectures.
    findings = search(method, problem)

    # 2. Choose: the architectures that fit the budget, best first.
    ranking = choosing.rank(problem, findings)

    # 3. Retrain the best one, at the size that the budget allows. Of a shortlist, the best by
    # validation is kept, or else all of them vote.
    members = retraining.members(problem, ranking, partial(retrain, problem))
    kept = sorted(members, key=lambda each: -each.merit)[: problem.sizer.copies]
    summary = summarising.of_members(problem, findings.method, members, kept)

    # 4. Test the model, and export it.
    valid, tested = None, None
    if problem.retraining.epochs:
        model = vote([each.module for each in kept if each.module], problem.task)
        valid = kept[0].valid if len(kept) == 1 else retraining.validate(problem, model)
        tested = test(problem, model)
        summary = summary.warned(*_export(problem, model, kept))

    # 5. Sum up, with the reasons to distrust the result.
    summary = summarising.with_metrics(summary, problem, valid, tested)
    summary = summarising.with_search(summary, problem, findings, ranking.screened)
    try:
        return summary.warned(*caveats(summary, findings))
    except Exception as error:  # Whatever went wrong, resuming would only repeat it.
        return summary.warned(f"The result could not be checked: {type(error).__name__}: {error}")


def search(method: Search, problem: Problem) -> Findings:
    """`search.json`."""

    def compute() -> Findings:
        started = time.perf_counter()
        returned = method.search(problem)
        seconds = time.perf_counter() - started
        findings: Findings = returned if isinstance(returned, Findings) else Findings.read(returned)
        if isinstance(findings, SupernetFindings):
            findings = findings.updated(edges=list(problem.space.candidates.edges))
        return findings.updated(
            method=findings.method or method.title or type(method).__name__,
            seconds=findings.seconds if "seconds" in findings.model_fields_set else seconds,
            world_size=problem.cluster.world_size,
        )

    return problem.store.stage("search", Findings, compute)


def retrain(problem: Problem, architecture: Architecture, stage: str) -> Retrained:
    """Size one architecture to the budget, train it and validate it."""
    recipe, size = problem.retraining, problem.sizer.size_for(architecture)
    member = Member(architecture=architecture, **size._asdict(), **problem.sizer.cost(architecture, size)._asdict())
    if not recipe.epochs:
        return Retrained(member.updated(valid=None))
    build = partial(problem.space.network, architecture, problem.task, size, recipe.auxiliary_weight > 0)
    module = train(problem, stage, build)
    valid, metric = retraining.validate(problem, module), problem.task.metric
    module.executor.release()  # The next member needs their memory.
    value = valid.metrics[metric]["value"] if valid and metric in valid.metrics else None
    return Retrained(member.updated(valid=value), stage, module, valid, oriented(metric, value or 0.0))


def train(problem: Problem, stage: str, build: Callable[[], Network]) -> Classifier:
    """`checkpoints/<stage>.ckpt`. The fitter runs a Lightning Trainer, with the user's callbacks and loggers."""
    settings, recipe = problem.settings, problem.retraining
    seed_torch(settings.seed)
    module = Classifier(build(), problem.task, recipe, settings.seed, settings.compile, calibrate=True)
    bars = [StageBar(stage.capitalize())] if problem.shows_progress else []
    problem.fitter.fit(stage, module, *problem.splits(recipe), bars, problem.space, max_epochs=recipe.epochs)
    return module


def test(problem: Problem, model: nn.Module) -> Evaluation | None:
    """`test.json`: the one place that reads the test split."""
    if (split := problem.data.test) is None:
        return None

    def compute() -> Evaluation:
        return problem.fitter.evaluate(model, problem.task, split).evaluation()

    return problem.store.stage("test", Evaluation, compute, depends=fingerprint(model))


def _export(problem: Problem, tested: nn.Module, kept: Sequence[Retrained]) -> list[str]:
    """`model.json`, `model.pt2` and `model.onnx`, with a warning for each that fails.

    `tested` is the model as it was measured, which may be on the engine. The files get its plain networks.
    """
    if not (problem.cluster.is_rank_zero and isinstance(problem.data, ImageData)):
        return []
    wanted = problem.settings.export
    names = [export.PT2] if wanted.pt2 else []
    if export.wants_onnx(wanted.onnx) and (wanted.pt2 or wanted.onnx is True):
        names.append(export.ONNX)
    train, valid = problem.splits(problem.retraining)
    checked_on = train if valid is None else valid
    reference = partial(export.reference_of, tested, checked_on, problem.data.batch_size, problem.cluster.device)
    model = vote([each.module.network for each in kept if each.module], problem.task)
    members = [each.member.dump() | {"stage": each.stage} for each in kept]
    return export.write_model(problem.store.folder, model, problem.data.preprocessing, members, names, reference)


def conclude(problem: Problem, summarise: Callable[[], Summary]) -> Summary:
    """`architecture.json`, the report, and last of all `result.json`, with which a run is finished."""
    store = problem.store

    def compute() -> Summary:
        summary = summarise()
        if store.cluster.is_rank_zero and summary.architecture:
            storage.write(store.folder / "architecture.json", summary.architecture.to_json())
        if store.cluster.is_rank_zero and problem.settings.export.report:
            try:
                page.write(store.folder, summary)
            except Exception as error:  # No fault in a figure may cost the result.
                return summary.warned(f"The report could not be written: {type(error).__name__}: {error}")
        return summary

    return store.stage("result", Summary, compute, again=store.exports_again)
