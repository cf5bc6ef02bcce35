"""What a finished run knows about itself, which it keeps as `result.json`."""

from collections.abc import Mapping
from typing import Any, Literal, Self, TypedDict

from lnas.core.findings import Trial
from lnas.core.records import Record, StoredArchitecture
from lnas.core.statistics import score_interval
from lnas.core.task import Kind

ERRORS = ("rmse", "mae")
"""The metrics of which less is better."""
HALVES = ("weaker half", "stronger half")
"""The players of one part of a pretrained network."""


class Score(TypedDict):
    """A metric on one split. A benchmark's table gives neither a count nor an interval."""

    value: float
    examples: int | None
    interval: list[float] | None
    """At 95 %, over the choice of examples."""


def share_score(value: float, examples: int | None) -> Score:
    return Score(value=value, examples=examples, interval=list(score_interval(value, examples)) if examples else None)


def oriented(metric: str, value: float) -> float:
    """From a metric's value to a score, of which more is better, and back."""
    return -value if metric in ERRORS else value


class Evaluation(Record):
    """A model's metrics on one split."""

    examples: int
    metrics: dict[str, Score]
    majority: float | None = None
    confusion: list[list[int]] | None = None


class Member(Record):
    """One architecture of a shortlist, at its deployed size."""

    architecture: StoredArchitecture
    channels: int
    cells: int
    params: int
    macs: int
    valid: float | None = None
    """The run's metric on the validation split."""
    kept: bool = True
    test: float | None = None
    """Only where a searched network and a stock one are set side by side."""


class Quantised(Record):
    """An 8-bit model's own scores, and the costs of the model in floats that it was made from."""

    metrics: dict[str, dict[str, Score]]
    float_latency_ms: float
    float_bytes: int


class Point(Record):
    """The model at one of several budgets."""

    folder: str
    """Within the run's."""
    budget: dict[str, float]
    params: int | None
    macs: int | None
    latency_ms: float | None
    bytes: int | None
    valid: Score | None
    """In the run's metric, and of the 8-bit model if there is one."""
    test: Score | None
    is_recommended: bool = False


class Mistake(Record):
    picture: str
    """A PNG file in Base64."""
    truth: str
    answer: str


class Mistakes(Record):
    """`mistakes.json`."""

    examples: int
    """That were looked at."""
    worst: list[Mistake]


class Part(Record):
    """One bundle of a pretrained network's channels."""

    name: str
    units: int
    """Channels, or attention heads."""
    kept: int
    """0 where its block is gone, or lies beyond the stop."""
    worth: dict[str, tuple[float, float | None]] = {}
    """The Shapley value and its standard error, of its `weaker half` and, in a residual branch, its `stronger half`."""


class Inheritance(Record):
    """Where a model's first weights came from, and what was kept of them."""

    model: str
    source: str
    licence: str | None = None
    sides: tuple[int, int]
    """That images are scaled to."""
    stop: str
    parts: list[Part]


class Summary(Record):
    """The figures of a run. A study's are those of its best part by validation."""

    method: str
    architecture: StoredArchitecture | None = None
    """For a vote, its best member."""
    channels: int | None = None
    """The width of the deployed network."""
    cells: int | None = None
    """Its depth."""
    params: int | None = None
    """Of the deployed network, which has no auxiliary head. A vote's members are summed."""
    macs: int | None = None
    """Multiply-adds for one image or one node."""
    latency_ms: float | None = None
    """The median for one image, of `model.onnx` on one thread of the machine that wrote it, or by `budget.device`."""
    bytes: int | None = None
    """Of `model.onnx`."""
    budget: dict[str, float] | None = None
    """The limits that were set, with `latency` in milliseconds and `time` in seconds."""
    int8: Quantised | None = None
    """With `export.int8`: the `metrics` of `model.onnx`, and `float_latency_ms` and `float_bytes` to compare."""
    front: list[Point] | None = None
    """For several budgets: each one's `folder`, costs and scores. The other fields are the recommended one's."""
    stock: Member | None = None
    """A ResNet of the same budget and training. It is the run's model if it was `kept`."""
    searched: Member | None = None
    """The network that the stock one was set against."""

    pretrained: Inheritance | None = None
    """In a pretrained network: the weights' `source` and `licence`, and each of its `parts` with what it was worth."""

    data: str | None = None
    """What was trained on, in words."""
    task: Kind = "single_label"
    metric: str = "accuracy"
    """What the run optimised."""
    metrics: dict[str, dict[str, Score]] = {}
    """By split (`valid`, `test`) and name. Each score has its `value`, `examples` and 95 % `interval`."""
    valid: float | None = None
    """Accuracy; micro-F1 for several labels; R² for numbers. None where it was not measured."""
    test: float | None = None
    """As `valid`, on the test split."""
    measured: Literal["retraining", "proxy training", "the table"] | None = None
    """Where the metrics come from."""
    valid_examples: int | None = None
    test_examples: int | None = None
    majority: float | None = None
    """The share of the largest class in the test split, or without one in the validation split."""
    top5: float | None = None
    """On the test split."""
    classes: list[str] | None = None
    """The name of each output."""
    confusion: list[list[int]] | None = None
    """On the test split, with the true class by row. None past 200 classes."""
    epochs: int | None = None
    """Of the retraining."""
    warnings: list[str] = []
    """Reasons to distrust the result."""

    seed: int | None = None
    world_size: int = 1
    """The processes that ran the search."""
    search_seconds: float = 0.0
    """With a screen, if there was one."""
    alpha: list[float] | None = None
    """A supernet's final weights, in the order of `space.candidates.edges`."""
    work: dict[str, Any] | None = None
    """A supernet's `weights` and `coalitions`, each with `images` and `seconds`, and `compile_seconds` apart."""
    evaluated: list[str] | None = None
    """The distinct candidates, in order."""
    score: float | None = None
    """The architecture's score, where the method scores by something other than the metric."""
    proxy_examples: int | None = None
    """The examples behind the scores of candidates or of a screen."""
    benchmark: dict[str, Any] | None = None
    """With `evaluator.path`: the table's `valid`, `test` and `rank` for the architecture."""
    screen: list[Trial] | None = None
    """The cells of a screen. The first is the supernet's own choice."""
    shortlist: list[Member] | None = None
    """Each member, and whether it was `kept`."""

    tables: dict[str, list[dict[str, Any]]] = {}
    """A study's tables, by title."""
    conclusion: str = ""
    """A study's verdict."""
    comparison: dict[str, list[float]] | None = None
    """For a study's figures, as are the next three."""
    ranks: dict[str, Any] | None = None
    map: dict[str, Any] | None = None
    scores_by_level: dict[str, list[list[list[float]]]] | None = None

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        """Release 0.2 had one metric, and no `metrics`."""
        if "metrics" in content:
            return super().read(content)
        # Only several labels left a test score without its top five.
        has_several = content.get("measured") == "retraining" and content.get("top5", 0) is None and content["test"]
        task, metric = ("multi_label", "f1") if has_several else ("single_label", "accuracy")
        metrics = {
            split: {metric: share_score(content[split], content.get(f"{split}_examples"))}
            for split in ("valid", "test")
            if content.get(split) is not None
        }
        return super().read({"task": task, "metric": metric, "metrics": metrics, **content})

    def headline(self, split: str) -> float | None:
        """The value of the run's own metric on `valid` or `test`."""
        score = self.metrics.get(split, {}).get(self.metric)
        return score["value"] if score else None

    def deployed(self, split: str) -> Score | None:
        """The run's own metric on `valid` or `test`, of the 8-bit model if there is one."""
        return (self.int8 or self).metrics.get(split, {}).get(self.metric)

    @property
    def merit(self) -> float:
        """What runs are ranked by: the metric on validation data, turned so that more is better."""
        value = self.headline("valid")
        return -float("inf") if value is None else oriented(self.metric, value)

    def warned(self, *warnings: str) -> Self:
        return self.updated(warnings=[*self.warnings, *warnings])
