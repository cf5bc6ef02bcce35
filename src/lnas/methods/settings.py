"""The settings that hold whichever method searches. Their defaults are the default recipe."""

from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import StringConstraints

from lnas.core.distance import Diversity
from lnas.core.settings import Count, Fraction, Natural, NonNegative, Positive, settings
from lnas.data.base import Location
from lnas.data.images import Side
from lnas.engine.executor import Compile
from lnas.spaces.budget import Budget
from lnas.training.cluster import Hardware
from lnas.training.recipe import Optimizer, Recipe


@settings
class Proxy(Recipe):
    """How the supernet, or each candidate, is trained.

    In a short training, AdamW brings stacked convolutions as far as SGD brings only pools and single ones.
    """

    optimizer: Optimizer = "adamw"
    learning_rate: Positive = 0.02
    weight_decay: NonNegative = 0.05
    clip: NonNegative = 0.0
    label_smoothing: Fraction = 0.1
    valid_fraction: Fraction = 0.25
    image_size: Side | None = 32
    """Larger images are shrunk to this side for the search alone."""
    steps: Count = 900
    """What a supernet's automatic epochs aim for. After fewer, pools still lead the convolutions that overtake them."""


@settings
class Retrain(Recipe):
    """How the deployed network is sized and trained."""

    optimizer: Optimizer = "muon"
    learning_rate: Positive = 0.02
    weight_decay: NonNegative = 0.05
    label_smoothing: Fraction = 0.1
    epochs: Natural | Literal["auto"] = "auto"
    """`auto` suits the data's size and the optimiser. 0 reports the size and trains nothing."""
    channels: Count | Literal["auto"] | None = "auto"
    """`auto` suits the data, or fills a budget. None is the size that the literature deploys."""
    cells: Count | Literal["auto"] | None = "auto"


@settings
class Pnas:
    """The size of a progressive search, as in the paper."""

    blocks: Count = 5
    """B, the levels."""
    beam: Count = 256
    """K, the cells that are trained at each level after the first."""
    proxy_epochs: Count = 20
    surrogate_steps: Count = 200
    """Of the surrogate at each level."""


@settings
class Evaluating:
    """Whether candidates are trained or looked up."""

    kind: Literal["train", "table"] = "train"
    path: Location = None
    """A benchmark table. With `train`, it only reports on the cell that was found."""
    score: str | None = None
    """The table's column."""


@settings
class Screen:
    """After a supernet search: train its choice and the rivals one edge away, at the deployed depth."""

    size: Count = 1
    """The most cells, taken by total α. 1 keeps the supernet's choice."""
    epochs: Count = 1


@settings
class Shortlist:
    """How many architectures are retrained, and what becomes of them."""

    size: Count = 1
    selection: Literal["diverse", "top", "adaptive"] = "diverse"
    """`diverse` keeps them δ apart, `top` takes the best by score, and `adaptive` learns from each result."""
    combine: Literal["best", "vote"] = "best"
    """Keep the best by validation, or let all vote within the one budget."""
    diversity: Diversity = field(default_factory=Diversity)


@settings
class Export:
    """The files that a run writes beside its result."""

    pt2: bool = True
    onnx: bool | Literal["auto"] = "auto"
    """`auto` writes it beside `model.pt2` if the `onnx` extra is installed."""
    int8: bool | Literal["full"] = False
    """Whether `model.onnx` has 8 bits. Budgets then apply to it. `full` computes in integers even where slower."""
    report: bool = True


@settings
class Settings:
    """Each is a keyword of `lnas.search`, and takes an object or a dict of the fields that differ."""

    seed: Natural = 0
    metric: Annotated[str, StringConstraints(to_lower=True)] = "auto"
    """What the search optimises and the result headlines. `auto` suits the task."""
    compile: Compile = "auto"
    """Whether networks run on lnas's engine. True refuses one that it cannot run, and False is eager PyTorch."""
    progress: bool = True
    """Whether bars and the expected time are shown."""
    trainer: dict[str, Any] = field(default_factory=lambda: {"limit_train_batches": 400, "max_epochs": None})
    """Arguments of Lightning's Trainer, for the search."""
    search: Proxy = field(default_factory=Proxy)
    """How the supernet or each candidate is trained."""
    evaluator: Evaluating = field(default_factory=Evaluating)
    screen: Screen = field(default_factory=Screen)
    shortlist: Shortlist = field(default_factory=Shortlist)
    retrain: Retrain = field(default_factory=Retrain)
    budget: Budget = field(default_factory=Budget)
    export: Export = field(default_factory=Export)
    hardware: Hardware = field(default_factory=Hardware)
