"""From a tested model to the files that are deployed, with what they measure."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from lnas.core import storage
from lnas.core.records import Record
from lnas.core.summary import Evaluation, Quantised, Summary, oriented
from lnas.core.units import bytes_text, latency_text
from lnas.data.base import Split, digest
from lnas.data.batches import Batches
from lnas.data.images import ImageData
from lnas.data.views import Sample
from lnas.methods import measuring
from lnas.methods.problem import Problem
from lnas.methods.retraining import Retrained
from lnas.nn.vote import vote
from lnas.report.text import metric_title, value_text
from lnas.serving import export
from lnas.spaces.budget import LATENCY, MEASURED
from lnas.tasks import objective_of
from lnas.training import origin
from lnas.training.tally import Tally

CALIBRATION_IMAGES, MOST_COMPARED, BATCH = 256, 2000, 16
NOTABLE_LOSS = 0.02
"""Of a metric's value, to quantisation."""


class Deployed(Record):
    """`timings/model.json`."""

    latency_ms: float
    bytes: int
    int8: Quantised | None = None


def deliver(summary: Summary, problem: Problem, tested: nn.Module, kept: Sequence[Retrained]) -> Summary:
    """`model.json`, `model.pt2` and `model.onnx`, with a warning for each that fails.

    `tested` is the model as it was measured, which may be on the engine. The files get its plain networks.
    """
    if not (problem.cluster.is_rank_zero and isinstance(problem.data, ImageData)):
        return summary
    folder, (train, valid) = problem.store.folder, problem.splits(problem.retraining)
    checked_on = train if valid is None else valid
    reference = partial(export.reference_of, tested, checked_on, problem.data.batch_size, problem.cluster.device)
    model = vote([each.module.network for each in kept if each.module], problem.task)
    members = [each.member.dump() | {"stage": each.stage} for each in kept]
    origin.note_seen(folder, train, problem.origin)
    export.drop_other_precision(folder, problem.settings.export.int8)
    failures = export.write_model(folder, model, problem.data.preprocessing, members, problem.exports, reference)
    summary = summary.warned(*failures)
    try:
        return _with_costs(summary, problem)
    except Exception as error:  # Quantisers raise what they like, and none of it may cost the result.
        return summary.warned(f"{export.ONNX} was not {_verb(problem)}: {export.reason(error)}")


def _verb(problem: Problem) -> str:
    return "measured" if (problem.store.folder / export.ONNX).exists() else "written"


def _with_costs(summary: Summary, problem: Problem) -> Summary:
    folder, store = problem.store.folder, problem.store.alone()
    if export.FLOAT_ONNX in problem.exports and not (folder / export.ONNX).exists():
        _quantise(problem)
    if not (folder / export.ONNX).exists():
        return summary
    content = (folder / export.ONNX).read_bytes()
    deployed = store.stage("timings/model", Deployed, partial(_measure, problem, content), depends=digest(content))
    summary = summary.updated(**{name: getattr(deployed, name) for name in deployed.model_fields_set})
    if problem.latencies is not None:
        cells = [str(each.architecture) for each in summary.shortlist or [] if each.kept] or [str(summary.architecture)]
        summary = summary.updated(latency_ms=sum(problem.latencies[cell] for cell in cells))
    return summary.warned(*_overruns(summary, problem))


def _quantise(problem: Problem) -> None:
    from lnas.serving.quantising import computes_in_integers  # Its libraries are an extra.

    folder = problem.store.folder
    storage.write(folder / export.ONNX, content := in_8_bits(problem, (folder / export.FLOAT_ONNX).read_bytes()))
    export.note_quantised(folder, problem.settings.export.int8, computes_in_integers(content))


def in_8_bits(problem: Problem, content: bytes) -> bytes:
    """An ONNX file, calibrated on training images."""
    (train, valid), metric = problem.splits(problem.retraining), problem.task.metric

    def is_accurate(quantised: bytes) -> bool:
        sample = Sample(valid or train, MOST_COMPARED)
        before, after = (evaluate(problem, each, sample).metrics.get(metric) for each in (content, quantised))
        return not (before and after and _loses(metric, before["value"], after["value"], NOTABLE_LOSS / 2))

    batches = Batches(Sample(train, CALIBRATION_IMAGES), BATCH, train=False)
    return measuring.in_8_bits(problem, content, (_as_exported(problem, x).numpy() for x, _ in batches), is_accurate)


def _loses(metric: str, before: float, after: float, share: float) -> bool:
    return oriented(metric, before - after) > share * abs(before)


def evaluate(problem: Problem, content: bytes, split: Split) -> Evaluation:
    """Of an ONNX file."""
    from lnas.serving import onnx_file

    runner, tally = onnx_file.runner(content), Tally(objective_of(problem.task))
    for images, labels in Batches(split, BATCH, train=False):
        tally.add(runner(_as_exported(problem, images)), labels)
    return tally.evaluation()


def _as_exported(problem: Problem, inputs: Tensor) -> Tensor:
    assert isinstance(problem.data, ImageData)
    entrance = problem.data.preprocessing.entrance()
    return entrance.undo(inputs) if entrance else inputs


def _measure(problem: Problem, content: bytes) -> Deployed:
    latency = measuring.latency_of(problem, content)
    if problem.latencies is None and latency > problem.settings.budget.limits[LATENCY]:
        # The network was within its limit before it was trained, so the machine may be busy now.
        latency = min(latency, measuring.latency_of(problem, content, measuring.THOROUGHLY))
    deployed = Deployed(latency_ms=float(f"{latency:.3g}"), bytes=len(content))
    if not problem.settings.export.int8:
        return deployed
    unquantised = (problem.store.folder / export.FLOAT_ONNX).read_bytes()
    splits = {"valid": problem.splits(problem.retraining)[1], "test": problem.data.test}
    quantised = Quantised(
        metrics={name: evaluate(problem, content, split).metrics for name, split in splits.items() if split},
        float_latency_ms=float(f"{measuring.latency_of(problem, unquantised):.3g}"),
        float_bytes=len(unquantised),
    )
    return deployed.updated(int8=quantised)


def _overruns(summary: Summary, problem: Problem) -> list[str]:
    found, (latency, size) = [], problem.settings.budget.limits[MEASURED]
    if summary.latency_ms and summary.latency_ms > latency:
        found.append(
            f"{export.ONNX} now takes {latency_text(summary.latency_ms)}, which is over the budget, although it was "
            "within it before training. The machine may be busy: measure it again."
        )
    if summary.bytes and summary.bytes > size:
        found.append(f"{export.ONNX} has {bytes_text(summary.bytes)}, which is over the budget.")
    metric, split = summary.metric, "test" if summary.headline("test") is not None else "valid"
    before, after = summary.headline(split), summary.deployed(split)
    if before is not None and after and _loses(metric, before, after["value"], NOTABLE_LOSS):
        found.append(
            f"Quantisation takes the {metric_title(metric)} from {value_text(metric, before)} to "
            f"{value_text(metric, after['value'])}. {export.FLOAT_ONNX} is the model in floats."
        )
    return found
