"""The one architecture type that every space shares."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from lnas.core import notation
from lnas.core.errors import InputError, suggest
from lnas.core.notation import Edge, NodeKey
from lnas.core.published import PUBLISHED

__all__ = ["NONE", "Architecture", "Edge"]

FORMAT = 1
MAX_CHARACTERS = 10_000_000
NONE = "none"
"""The zero operation. It has a weight in a supernet's softmax, but it is never computed and is never a player."""


@dataclass(frozen=True)
class Architecture:
    """A sorted tuple of edges. A node is the sum of its incoming edges; nodes without any are the cell's inputs."""

    space: str
    edges: tuple[Edge, ...]
    omitted: tuple[NodeKey, ...] = ()
    """The (group, node) pairs that a genotype leaves out of its concatenation."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "edges", tuple(sorted(self.edges)))
        object.__setattr__(self, "omitted", tuple(sorted(self.omitted)))

    def __str__(self) -> str:
        return notation.write(self.space, self.edges, self.omitted)

    @property
    def groups(self) -> list[str]:
        return sorted({edge.group for edge in self.edges})

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "architecture": str(self)}, indent=2) + "\n"

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> "Architecture":
        """Read a published name, the content of an `architecture.json`, what `str` gives, or the genotype `name`."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"An architecture's text may have at most {MAX_CHARACTERS:,} characters.")
        text = text.strip().removeprefix("\ufeff").strip()
        if text.startswith("{"):
            text = _from_json(text)
        elif re.fullmatch(r"[\w-]+", text):
            names = {_letters(name): cell for name, cell in PUBLISHED.items()}
            if _letters(text) not in names:
                raise InputError(f"{text!r} is neither a file nor a published cell. {suggest(text, PUBLISHED)}")
            text = names[_letters(text)]
        space, edges, omitted = notation.read(text, name)
        for edge in edges:
            if not 0 <= edge.source < edge.target:
                raise InputError(f"Node {edge.target} of the {edge.group} cell cannot read node {edge.source}.")
        return cls(space, tuple(edges), tuple(omitted))

    @classmethod
    def load(cls, source: str | Path) -> "Architecture":
        """Read a file or a run's folder, or else parse `source` itself. `genotypes.py:DARTS_V2` picks by name."""
        if re.search(r"~\s*\d+\s*\||\(.*\)\s*$", str(source), re.DOTALL) and not os.path.exists(source):
            return cls.parse(str(source))
        path, name = Path(source).expanduser(), None
        if not os.path.exists(path) and (named := re.fullmatch(r"(.+?)::?(\w+)", str(path))):
            path, name = Path(named[1]), named[2]
        if path.is_dir():
            path /= "architecture.json"
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise InputError(f"The architecture file {path} does not exist.")
            return cls.parse(str(source))
        try:
            with path.open(encoding="utf-8-sig") as file:
                return cls.parse(file.read(MAX_CHARACTERS + 1), name)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error


def _letters(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def _from_json(text: str) -> str:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"The JSON cannot be read: {error}.") from error
    if content.get("format", FORMAT) != FORMAT:
        raise InputError(f"Its format is version {content['format']}, and this lnas reads {FORMAT}. Upgrade lnas.")
    if not isinstance(content.get("architecture"), str):
        raise InputError('The JSON has no "architecture" text.')
    return str(content["architecture"])
