"""Settings are frozen dataclasses that check their own types and ranges when they are built."""

from typing import Annotated, TypeVar, dataclass_transform

import pydantic
from pydantic import Field

T = TypeVar("T")

STRICT = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

checked = pydantic.validate_call(config=STRICT)
"""The same checks for the arguments of a function or an `__init__`."""


@dataclass_transform(kw_only_default=True, frozen_default=True)
def settings(cls: type[T]) -> type[T]:
    return pydantic.dataclasses.dataclass(cls, config=STRICT, frozen=True, kw_only=True)  # type: ignore[return-value]
