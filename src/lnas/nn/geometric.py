"""PyTorch Geometric, which only graphs need."""

import importlib
import warnings
from typing import Any
from unittest import mock

import torch

from lnas.core.errors import InputError


def import_geometric(user: str) -> Any:
    """The package. `user` is what an error says needs it."""
    # As it is imported, release 2.8 scripts a class for its pooling layers, and PyTorch 2.16 has dropped scripting.
    script = getattr(torch.jit, "script", lambda code: code)
    try:
        # Its warnings are about its own use of PyTorch.
        with warnings.catch_warnings(action="ignore"), mock.patch.object(torch.jit, "script", script, create=True):
            return importlib.import_module("torch_geometric")
    except ImportError as error:
        raise InputError(f"{user} needs PyTorch Geometric: install lnas with its `graph` extra.") from error
