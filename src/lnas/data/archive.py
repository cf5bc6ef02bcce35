"""An array in an .npz file, read in pieces so that it need not fit in memory."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from lnas.core import memory
from lnas.core.errors import InputError
from lnas.data.pixels import pieces


class Stored:
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.archive, self.name, self.key = archive, name, name.removesuffix(".npy")
        with self._opened():
            if self.dtype.hasobject:
                raise ValueError("it holds objects. Save arrays of numbers or strings, not of objects")

    def whole(self) -> np.ndarray:
        memory.require(math.prod(self.shape) * self.dtype.itemsize, self.key, "Save it in C order, or save less.")
        with self._opened() as file:
            return self._next(file, self.shape[::-1]).T if self.fortran else self._next(file, self.shape)

    def pieces(self) -> Iterator[np.ndarray]:
        """Along the first axis."""
        parts = pieces(self.shape[0], self.shape[1:])
        if self.fortran:
            yield from map(self.whole().__getitem__, parts)
            return
        with self._opened() as file:
            for part in parts:
                yield self._next(file, (part.stop - part.start, *self.shape[1:]))

    def _next(self, file: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        return np.frombuffer(file.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        """The file, just after its header."""
        try:
            with self.archive.open(self.name) as file:
                header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                self.shape, self.fortran, self.dtype = header(file)
                yield file
        except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.key} cannot be read: {error}.") from error
