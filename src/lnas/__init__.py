"""Neural architecture search: Shapley-NAS and Divs-PNAS. Start with `lnas.search`.

`import lnas` loads no torch. The names that need it are imported when they are first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import Diversity, distance
from lnas.core.diversity import select_diverse
from lnas.core.errors import InputError
from lnas.core.shapley import exact_shapley_values, shapley_values
from lnas.core.shortlist import shortlist

if TYPE_CHECKING:
    from lnas.api import finetune, load, prune, resume, reuse, search
    from lnas.cli.compose import compose
    from lnas.core.findings import CandidateFindings, SupernetFindings, Trial
    from lnas.data.arrays import Arrays
    from lnas.data.folder import Folder
    from lnas.data.npz import Npz
    from lnas.methods.base import Search
    from lnas.methods.divs_pnas import DivsPnas
    from lnas.methods.evolution import DivsEvolution, RandomSearch, RegularisedEvolution
    from lnas.methods.naswot import Naswot
    from lnas.methods.problem import Problem
    from lnas.methods.supernet_search import FirstOrderDarts, ShapleyNas
    from lnas.result import Result
    from lnas.spaces.pretrained import PretrainedSpace

_LAZY = {
    "api": ("finetune", "load", "prune", "resume", "reuse", "search"),
    "cli.compose": ("compose",),
    "core.findings": ("CandidateFindings", "SupernetFindings", "Trial"),
    "data.arrays": ("Arrays",),
    "data.folder": ("Folder",),
    "data.npz": ("Npz",),
    "methods.base": ("Search",),
    "methods.divs_pnas": ("DivsPnas",),
    "methods.evolution": ("DivsEvolution", "RandomSearch", "RegularisedEvolution"),
    "methods.naswot": ("Naswot",),
    "methods.problem": ("Problem",),
    "methods.supernet_search": ("FirstOrderDarts", "ShapleyNas"),
    "result": ("Result",),
    "spaces.pretrained": ("PretrainedSpace",),
}

__all__ = [
    "Architecture",
    "Arrays",
    "CandidateFindings",
    "Diversity",
    "DivsEvolution",
    "DivsPnas",
    "Edge",
    "FirstOrderDarts",
    "Folder",
    "InputError",
    "Naswot",
    "Npz",
    "PretrainedSpace",
    "Problem",
    "RandomSearch",
    "RegularisedEvolution",
    "Result",
    "Search",
    "ShapleyNas",
    "SupernetFindings",
    "Trial",
    "compose",
    "distance",
    "exact_shapley_values",
    "finetune",
    "load",
    "prune",
    "resume",
    "reuse",
    "search",
    "select_diverse",
    "shapley_values",
    "shortlist",
]


def __getattr__(name: str) -> Any:
    for module, names in _LAZY.items():
        if name in names:
            return getattr(importlib.import_module(f"lnas.{module}"), name)
    raise AttributeError(f"module 'lnas' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
