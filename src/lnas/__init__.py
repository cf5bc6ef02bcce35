"""Neural architecture search: Shapley-NAS and Divs-PNAS. Nothing exported here imports torch."""

from lnas.core.architecture import Architecture, Edge
from lnas.core.distance import distance
from lnas.core.diversity import select_diverse
from lnas.core.errors import InputError
from lnas.core.shapley import exact_shapley_values, shapley_values
from lnas.core.shortlist import shortlist

__all__ = [
    "Architecture",
    "Edge",
    "InputError",
    "distance",
    "exact_shapley_values",
    "select_diverse",
    "shapley_values",
    "shortlist",
]
