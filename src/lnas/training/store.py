"""A run's folder as a store of finished stages, which a resumed run does not repeat."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from lnas.core import storage
from lnas.core.records import Record
from lnas.data.base import digest
from lnas.training.cluster import Cluster

DEPENDS = "depends"


@dataclass(frozen=True)
class Store:
    folder: Path
    cluster: Cluster = field(default_factory=Cluster)
    shared: Path | None = None
    """Where related runs keep the candidates that any of them has trained."""
    begun: tuple[str, ...] = ()
    """Of `search` and `retrain`, those that an earlier process has checked."""
    exports_again: bool = False
    """The run is finished, and only its exports and report are asked for."""

    def child(self, name: str) -> "Store":
        return replace(self, folder=self.folder / name, shared=self.shared or self.folder / "candidates")

    def alone(self) -> "Store":
        """For what rank 0 does by itself."""
        return replace(self, cluster=self.cluster.alone())

    def recalled[R: Record](self, name: str, kind: type[R], compute: Callable[[], R]) -> R:
        """As `stage`, but computed by rank 0 alone and not written: a run that is refused must leave nothing."""
        path, content = self.folder / f"{name}.json", {}
        if self.cluster.is_rank_zero:
            content = storage.read_json(path) if path.exists() else compute().dump()
        return kind.read(self.cluster.broadcast(content))

    def stage[R: Record](
        self,
        name: str,
        kind: type[R],
        compute: Callable[[], R],
        depends: object = None,
        again: bool = False,
        costly: bool = False,
    ) -> R:
        """`<name>.json`, computed unless an earlier process got that far. Every rank gets rank 0's.

        `depends` is what earlier stages hand to this one, such as a fingerprint of weights. If the stored record was
        computed from something else, the stage is repeated. A record that does not say is kept only if `costly`.
        """
        path, writes = self.folder / f"{name}.json", self.cluster.is_rank_zero
        origin = {} if depends is None else {DEPENDS: digest(depends)}
        is_done = writes and not again and path.exists()
        if is_done and origin:
            recorded = storage.read_json(path).get(DEPENDS)
            is_done = costly if recorded is None else recorded == origin[DEPENDS]
        if not self.cluster.broadcast(is_done):
            record = compute()
            if writes:
                storage.write_json(path, record.dump() | origin)
        stored = self.cluster.broadcast(storage.read_json(path) if writes else {})
        stored.pop(DEPENDS, None)
        return kind.read(stored)
