"""Notices the changes to a network that a captured graph would miss."""

from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.dropout import _DropoutNd
from torch.utils.hooks import RemovableHandle

from lnas.engine.trust import capture_doubt
from lnas.nn.network import Network


class Watch:
    """A graph holds the addresses of weights, and the modes and rates of the moment. It reads their values anew."""

    def __init__(self, network: Network) -> None:
        self.network = network
        # These also keep replaced parts alive, so that no new one can take an old one's id.
        self._modules: list[nn.Module] = list(network.modules())
        self._weights: list[Tensor] = list(network.parameters())
        self._tensors = [*self._weights, *network.buffers()]
        self._tables: list[Any] = [
            table for m in self._modules for table in (m._modules, m._parameters, m._buffers) if table
        ]
        self._settings: list[tuple[Any, list[Any]]] = [
            (itemgetter(name), [vars(module) for module in self._modules if isinstance(module, kind)])
            for kind, name in (
                (nn.Module, "training"),
                (_DropoutNd, "p"),
                (_NormBase, "momentum"),
                (_NormBase, "track_running_stats"),
            )
        ]
        self._seen, self._hooks = self._state(), RemovableHandle.next_id

    def is_unchanged(self) -> bool:
        hooks, self._hooks = self._hooks, RemovableHandle.next_id
        return self._state() == self._seen and (hooks == self._hooks or not capture_doubt(self.network))

    def _state(self) -> list[list[Any]]:
        """Every step asks, and a supernet has thousands of modules, so this runs no Python code for each."""
        return [
            list(map(id, chain.from_iterable(map(dict.values, self._tables)))),
            list(map(Tensor.data_ptr, self._tensors)),
            list(map(attrgetter("requires_grad"), self._weights)),
            *(list(map(read, owners)) for read, owners in self._settings),
        ]
