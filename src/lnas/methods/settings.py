"""All the settings of a run but its data, space and method. `conf/config.yaml` explains each."""

from dataclasses import field
from typing import Any, Literal

from lnas.core.distance import Diversity
from lnas.core.settings import Count, Fraction, Natural, settings
from lnas.data.base import Location
from lnas.data.images import Side
from lnas.engine.executor import Compile
from lnas.spaces.budget import Budget
from lnas.training.cluster import Hardware
from lnas.training.recipe import Recipe
from lnas.training.shapley import Shapley
from lnas.training.supernet import Darts


@settings
class Proxy(Recipe):
    valid_fraction: Fraction = 0.5
    image_size: Side | None = None
    steps: Count = 900
    """What a supernet's automatic epochs aim for. After fewer, pools still lead the convolutions that overtake them."""


@settings
class Retrain(Recipe):
    epochs: Natural | Literal["auto"] = "auto"
    channels: Count | Literal["auto"] | None = "auto"
    cells: Count | Literal["auto"] | None = "auto"


@settings
class Pnas:
    blocks: Count = 5
    """B."""
    beam: Count = 256
    """K."""
    proxy_epochs: Count = 20
    surrogate_steps: Count = 200


@settings
class Evaluation:
    kind: Literal["train", "table"] = "train"
    path: Location = None
    score: str | None = None
    queries: Count | None = None


@settings
class Screen:
    size: Count = 1
    epochs: Count = 1


@settings
class Shortlist:
    size: Count = 1
    selection: Literal["diverse", "top", "adaptive"] = "diverse"
    combine: Literal["best", "vote"] = "best"


@settings
class Export:
    pt2: bool = True
    onnx: bool | Literal["auto"] = "auto"
    report: bool = True


@settings
class Settings:
    seed: Natural = 0
    architecture: str | None = None
    compile: Compile = "auto"
    progress: bool = True
    trainer: dict[str, Any] = field(default_factory=dict)
    search: Proxy = field(default_factory=Proxy)
    shapley: Shapley = field(default_factory=Shapley)
    darts: Darts = field(default_factory=Darts)
    diversity: Diversity = field(default_factory=Diversity)
    pnas: Pnas = field(default_factory=Pnas)
    evaluator: Evaluation = field(default_factory=Evaluation)
    screen: Screen = field(default_factory=Screen)
    shortlist: Shortlist = field(default_factory=Shortlist)
    retrain: Retrain = field(default_factory=Retrain)
    budget: Budget = field(default_factory=Budget)
    export: Export = field(default_factory=Export)
    hardware: Hardware = field(default_factory=Hardware)
