"""The path from data to a model: search, choose, retrain, test, export and report.

A stage whose file is in the run's folder is read and not repeated, and a training goes on from its checkpoint. So the
same path also resumes a run.
"""

import time
from collections.abc import Callable
from functools import partial

from torch import nn

from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.findings import Choice, Findings, SupernetFindings
from lnas.core.summary import Evaluation, Member, Summary, oriented
from lnas.methods import choosing, delivering, measuring, mistakes, rehearsal, retraining, summarising
from lnas.methods.base import Search, given_architecture
from lnas.methods.planning import SEARCH_SHARE
from lnas.methods.problem import Problem
from lnas.methods.retraining import Contest, Retrained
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
    if problem.origin:
        problem.data.warn(*problem.origin.warnings(problem.task))  # type: ignore[attr-defined]
    method.check(problem)
    retraining.check(problem)
    if problem.retraining.epochs:
        export.wants_onnx(problem.settings.export.onnx)
        export.wants_onnx(bool(problem.settings.export.int8), "export.int8=true")
    rehearsal.retraining(problem, given_architecture(method))
    for sizer in problem.sizers:
        sizer.check(given_architecture(method))


def run(method: Search, problem: Problem) -> Summary:
    """`_from_data_to_model` does the work, and `conclude` stores its summary."""
    return conclude(problem, partial(_from_data_to_model, method, problem))


def _from_data_to_model(method: Search, problem: Problem) -> Summary:
    with problem.clock.limited(reserve=problem.timetable.delivery):
        with problem.clock.limited(SEARCH_SHARE if problem.retraining.epochs else 1):
            # 1. Search: the method gives α for each edge, or scores for whole architectures.
            findings = search(method, problem)

            # 2. Choose: the architectures that fit the budget, best first.
            ranking = choosing.rank(problem, findings)

        # 3. Retrain the best one, at the size that the budget allows. Of a shortlist and a stock network, the best by
        # validation is kept, or else the whole shortlist votes.
        is_searched = not isinstance(findings, Choice)
        contest = retraining.contest(problem, ranking, partial(retrain, problem, may_change=is_searched), is_searched)
    summary = summarising.of_members(problem, findings.method, contest.members, contest.kept)

    # 4. Test the model, and export it.
    if problem.retraining.epochs:
        summary = _test_and_export(summary, problem, contest)
    else:
        summary = summarising.with_metrics(summary, problem, None, None)

    # 5. Sum up, with the reasons to distrust the result.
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


def retrain(problem: Problem, architecture: Architecture, stage: str, may_change: bool = False) -> Retrained:
    """Size one architecture to the budget, train it and validate it. With `may_change`, it is altered if it must be."""
    recipe, (architecture, size) = problem.retraining, measuring.settled(problem, architecture, stage, may_change)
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
    splits, space = problem.splits(recipe), None if problem.origin else problem.space
    if problem.origin:
        problem.origin.start(module, splits[0], problem.cluster.device)
    problem.fitter.fit(stage, module, *splits, [*problem.paces(), *bars], space, max_epochs=recipe.epochs)
    return module


def test(problem: Problem, model: nn.Module, stage: str = "test") -> Evaluation | None:
    """`test.json`. Nothing is chosen by it."""
    if (split := problem.data.test) is None:
        return None

    def compute() -> Evaluation:
        return problem.fitter.evaluate(model, problem.task, split).evaluation()

    return problem.store.stage(stage, Evaluation, compute, depends=fingerprint(model))


def _test_and_export(summary: Summary, problem: Problem, contest: Contest) -> Summary:
    kept = contest.kept
    model = vote([each.module for each in kept if each.module], problem.task)
    valid = kept[0].valid if len(kept) == 1 else retraining.validate(problem, model)
    summary = summarising.with_metrics(summary, problem, valid, test(problem, model))
    if contest.stock:
        searched, stock = (_tested(problem, each, each in kept) for each in (contest.ranked[0], contest.stock))
        summary = summary.updated(searched=searched, stock=stock)
    summary = delivering.deliver(summary, problem, model, kept)
    try:
        mistakes.note(problem, model)
    except Exception as error:  # No fault in a picture may cost the result.
        return summary.warned(f"The report has no pictures of mistakes: {type(error).__name__}: {error}")
    return summary


def _tested(problem: Problem, rival: Retrained, is_kept: bool) -> Member:
    assert rival.module
    evaluation = test(problem, rival.module, "test" if is_kept else "test-rival")
    score = evaluation.metrics.get(problem.task.metric) if evaluation else None
    return rival.member.updated(kept=is_kept, test=score and score["value"])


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
