"""The base of everything that a run keeps as JSON, and the one place where it is serialised."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from lnas.core.architecture import Architecture
from lnas.core.storage import plain


def _architecture(value: object) -> Architecture:
    return value if isinstance(value, Architecture) else Architecture.parse(str(value))


StoredArchitecture = Annotated[Architecture, PlainValidator(_architecture), PlainSerializer(str, return_type=str)]


class Record(BaseModel):
    """A field that was never given stays out of the file. Keys that a plug-in adds are kept."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> Self:
        return cls.model_validate(plain(content))

    def dump(self) -> dict[str, Any]:
        return dict(plain(self.model_dump(exclude_unset=True)))

    def updated(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)
