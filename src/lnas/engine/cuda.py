"""Records the kernels that a piece of Python launches as a CUDA graph."""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

STREAMS = 8
"""For the operations of a node."""


class Recorder:
    """Its graphs share their memory, so that one of them may read what an earlier one has left there."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.pool = device, torch.cuda.graph_pool_handle()
        self.main, *self.streams = _streams(device, 1 + STREAMS)

    @contextmanager
    def recording(self) -> Iterator[Any]:
        """Yields the graph, which can `replay` afterwards. Nothing is computed meanwhile."""
        graph = torch.cuda.CUDAGraph()
        # Another thread may be loading the next batch.
        capture = torch.cuda.graph(graph, self.pool, self.main, capture_error_mode="thread_local")
        with torch.cuda.device(self.device), _no_collection(), _own_workspaces(), capture:
            for stream in self.streams:
                stream.wait_stream(self.main)
            try:
                yield graph
            finally:  # A capture cannot end, even to report an error, while a stream is still apart.
                for stream in self.streams:
                    self.main.wait_stream(stream)

    @contextmanager
    def refusing_waits(self) -> Iterator[None]:
        """Raises where the host would wait for the device. Inside a capture, that would spoil the random generator."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(action="ignore"):  # That the mode is a prototype.
            torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


@cache
def _streams(device: torch.device, count: int) -> list[torch.cuda.Stream]:
    return [torch.cuda.Stream(device) for _ in range(count)]


@contextmanager
def _no_collection() -> Iterator[None]:
    """The collector might free an earlier network's graph, which CUDA forbids during a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _own_workspaces() -> Iterator[None]:
    """cuBLAS keeps a buffer for each stream. A graph needs one in its own memory, which lasts as long as it does."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
