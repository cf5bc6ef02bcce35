"""Reading published pickles without running their code.

NumPy's own constructors are not safe to admit: with an object dtype, `ndarray` and `scalar` take raw bytes for
pointers, and a dtype's pickled state can add object fields to it later. The file therefore only ever meets stand-ins.
"""

import bz2
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from lnas.core.errors import InputError


class _Dtype:
    def __init__(self, code: str, *flags: object) -> None:
        self.plain = np.dtype(str(code))
        if self.plain.kind not in "biufcSU":
            raise pickle.UnpicklingError(f"arrays of type {self.plain} are not allowed")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        *head, dtype, fortran, content = state
        super().__setstate__((*head, _plain(dtype), fortran, content))  # type: ignore[arg-type]


class Sparse:
    """The fields of a SciPy CSR matrix, whose own code would trust its indices."""

    _shape: tuple[int, int]
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    def dense(self) -> np.ndarray:
        result = np.zeros(self._shape, self.data.dtype)
        np.add.at(result, (np.repeat(np.arange(len(result)), np.diff(self.indptr)), self.indices), self.data)
        return result


def _plain(dtype: object) -> np.dtype:
    if not isinstance(dtype, _Dtype):
        raise pickle.UnpicklingError("an array has no valid type")
    return dtype.plain


def _scalar(dtype: _Dtype, content: bytes | str) -> Any:
    # Python 2 wrote bytes as str, which the unpickler has decoded as Latin-1.
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, _plain(dtype))[0]


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, _plain(dtype)).reshape(shape, order=order).view(_Array)


_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": lambda factory=None: defaultdict(list),
    "builtins.list": list,
    "builtins.set": set,
    "builtins.frozenset": frozenset,
    # Protocol 2 writes bytes through these two.
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "numpy.dtype": _Dtype,
    "numpy.ndarray": "ndarray",
    "numpy.core.multiarray._reconstruct": lambda *placeholders: _Array(0, np.uint8),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "scipy.sparse.csr.csr_matrix": Sparse,
    "scipy.sparse._csr.csr_matrix": Sparse,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__.", "builtins.")
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, but only containers and arrays are allowed")
        return _ALLOWED[key]


def read_pickle(path: Path) -> Any:
    """Plain containers, NumPy arrays and scalars, and `Sparse`. A `.pbz2` file is decompressed first."""
    try:
        with bz2.open(path) if path.suffix == ".pbz2" else path.open("rb") as file:
            return _Unpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(f"{path} cannot be read: {error}.") from error
