"""Puts what the stages of a run found into one Summary."""

from collections.abc import Sequence

from lnas.core.errors import InputError
from lnas.core.findings import CandidateFindings, Findings, SupernetFindings, Trial
from lnas.core.summary import Evaluation, Score, Summary, oriented, share_score
from lnas.data.files import printable
from lnas.methods.inheritance import inheritance
from lnas.methods.problem import Problem
from lnas.methods.retraining import Retrained
from lnas.spaces.budget import COSTS
from lnas.spaces.pretrained import PretrainedSpace
from lnas.tasks import objective_of


def of_members(problem: Problem, title: str, members: Sequence[Retrained], kept: Sequence[Retrained]) -> Summary:
    best = kept[0].member
    summary = Summary(
        method=title,
        architecture=best.architecture,
        channels=best.channels,
        cells=best.cells,
        params=sum(each.member.params for each in kept),
        macs=sum(each.member.macs for each in kept),
        seed=problem.settings.seed,
        warnings=list(problem.data.warnings),
    )
    budget = problem.settings.budget
    if limits := {name: limit for name in (*COSTS, "time") if (limit := getattr(budget, name))}:
        summary = summary.updated(budget=limits)
    if module := kept[0].module:
        trained, planned = len(module.history), problem.retraining.epochs
        summary = summary.updated(epochs=trained)
        if planned != "auto" and trained < planned and not budget.time:
            summary = summary.warned(f"A callback ended the retraining after epoch {trained} of {planned}.")
    if problem.settings.shortlist.size == 1:
        return summary
    return summary.updated(shortlist=[each.member.updated(kept=each in kept) for each in members])


def with_metrics(summary: Summary, problem: Problem, valid: Evaluation | None, test: Evaluation | None) -> Summary:
    task, evaluations = problem.task, {"valid": valid, "test": test}
    metrics = {split: evaluation.metrics for split, evaluation in evaluations.items() if evaluation}
    plain, last = objective_of(task).plain_metric, test or valid
    summary = summary.updated(
        task=task.kind,
        metric=task.metric,
        metrics=metrics,
        valid=_value(valid, plain),
        test=_value(test, plain),
        valid_examples=valid and valid.examples,
        test_examples=test and test.examples,
        majority=last and last.majority,
        measured=None,
    )
    if not problem.retraining.epochs:
        return summary
    return summary.updated(
        measured="retraining",
        data=_data_text(problem),
        epochs=summary.epochs or problem.retraining.epochs,
        classes=list(task.classes),
        top5=_value(test, "top5"),
        confusion=test and test.confusion,
    )


def with_search(summary: Summary, problem: Problem, findings: Findings, screened: list[Trial] | None) -> Summary:
    summary = summary.updated(world_size=findings.world_size, search_seconds=findings.seconds)
    if isinstance(problem.space, PretrainedSpace) and summary.architecture:
        described = inheritance(problem.space, problem.task, summary.architecture, findings)
        summary = summary.updated(pretrained=described, channels=None, cells=None)
    if screened:
        # Ranks train different cells side by side, and a supernet's seconds are those of the clock.
        seconds = findings.seconds + sum(trial.seconds for trial in screened) / findings.world_size
        summary = summary.updated(screen=screened, proxy_examples=_examples(screened), search_seconds=seconds)
    if problem.table and summary.architecture:
        try:
            row = problem.table.report(summary.architecture)
            summary = summary.updated(benchmark={"score": problem.table.name, **row})
        except InputError as error:  # A search of hours is not lost for want of one row.
            summary = summary.warned(str(error))
    if isinstance(findings, SupernetFindings):
        summary = summary.updated(alpha=findings.alpha)
        return summary.updated(work=findings.work) if findings.work else summary
    return _with_candidates(summary, problem, findings) if isinstance(findings, CandidateFindings) else summary


def _with_candidates(summary: Summary, problem: Problem, findings: CandidateFindings) -> Summary:
    trials = {trial.architecture: trial for trial in findings.candidates}
    assert summary.architecture
    best, summary = trials.get(summary.architecture), summary.updated(evaluated=list(map(str, trials)))
    if not best:  # It was changed to fit the budget, or is the stock network.
        return summary
    if not best.is_metric:
        return summary.updated(score=best.score)
    summary = summary.updated(proxy_examples=best.examples)
    if summary.measured or best.score is None:
        return summary
    if problem.looks_up:
        test = (summary.benchmark or {}).get("test")
        values = {"valid": best.score} | ({} if test is None else {"test": test})
        metrics = {split: {"accuracy": share_score(value, None)} for split, value in values.items()}
        return summary.updated(measured="the table", metric="accuracy", metrics=metrics, **values)
    value = oriented(summary.metric, best.score)
    # Only a share of hits has an interval that follows from its count.
    is_share = summary.metric in ("accuracy", "top5")
    score = share_score(value, best.examples) if is_share else Score(value=value, examples=best.examples, interval=None)
    return summary.updated(
        measured="proxy training",
        metrics={"valid": {summary.metric: score}},
        valid=value if summary.metric == objective_of(problem.task).plain_metric else None,
        valid_examples=best.examples,
    )


def _data_text(problem: Problem) -> str:
    task, data, train = problem.task, problem.data, problem.splits(problem.retraining)[0]
    name = path.name if (path := getattr(data, "path", None)) and hasattr(path, "name") else type(data).__name__
    outputs = {"single_label": "classes", "multi_label": "labels", "regression": "targets"}[task.kind]
    if data.modality != "images":
        return f"{name}, with {len(task.classes):,} {outputs}"
    images = "{:,} training images of {} × {}".format(len(train), *task.shape[1:])
    return printable(f"{name}: {images}, with {len(task.classes):,} {outputs}")


def _value(evaluation: Evaluation | None, metric: str) -> float | None:
    return evaluation.metrics[metric]["value"] if evaluation and metric in evaluation.metrics else None


def _examples(trials: Sequence[Trial]) -> int | None:
    return next((trial.examples for trial in trials if trial.examples), None)
