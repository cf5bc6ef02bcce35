"""Settings are frozen dataclasses that check their own types and ranges when they are built."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, dataclass_transform

import pydantic
from pydantic import Field

from lnas.core.errors import InputError, suggest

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
def settings[T](cls: type[T]) -> type[T]:
    return pydantic.dataclasses.dataclass(cls, config=STRICT, frozen=True, kw_only=True)  # type: ignore[return-value]


def field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def require_known(names: Iterable[str], known: Iterable[str], prefix: str = "", owner: str = "") -> None:
    known = list(known)
    for name in names:
        if name not in known:
            nearest = suggest(name, known).replace("you mean ", f"you mean {prefix}")
            raise InputError(f"{prefix}{name} is not a setting{f' of {owner}' if owner else ''}. {nearest}")


@contextmanager
def refusing(prefix: str = "") -> Iterator[None]:
    """Turns pydantic's error into an InputError with one line for each wrong setting, named after `prefix`."""
    try:
        yield
    except pydantic.ValidationError as error:
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            if isinstance(cause := problem.get("ctx", {}).get("error"), InputError):
                raise cause from None
            # After the setting's own name, pydantic lists which member of a union it tried.
            parts = [str(part) for part in problem["loc"]]
            name = ".".join(part for part in parts if part.isidentifier() and part not in _TYPES)
            message = problem["msg"].removeprefix("Value error, ")
            problems.setdefault(f"{prefix}{name}".rstrip(".") + f"={problem['input']!r}", []).append(message)
        lines = [
            f"{name}: {', or '.join(dict.fromkeys(messages)).replace('or Input should be ', 'or ')}."
            for name, messages in problems.items()
        ]
        raise InputError("\n".join(lines)) from None


_TYPES = ("bool", "int", "float", "str")
