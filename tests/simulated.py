"""An accelerator for machines without one. Its tensors say `meta` and compute on the CPU.

It refuses what CUDA refuses, and counts operators and the moments at which the host would wait for the device.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext

import torch
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils import _foreach_utils
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lnas.training.cluster import Cluster, Hardware

DEVICE, aten = torch.device("meta"), torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.bincount, aten._unique2}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
counts = Counter()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = OnDevice(self.held.clone()).requires_grad_(self.requires_grad)
        twin._is_param = isinstance(self, torch.nn.Parameter)
        return twin

    def __repr__(self):
        return f"OnDevice({self.held})"


def _dispatch(function, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    there = [tensor for tensor in tensors if isinstance(tensor, OnDevice)]
    target, kind = kwargs.get("device"), function.overloadpacket
    if not there and (target != DEVICE or any(tensor.is_meta for tensor in tensors)):
        return function(*args, **kwargs)
    here = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    may_cross = kind in (aten._to_copy, aten.copy_) or (kind in INDEXING and isinstance(args[0], OnDevice))
    if here and there and not may_cross:
        raise RuntimeError(f"{function} got tensors on two devices.")
    stays = target in (None, DEVICE)
    is_masked = kind is aten.index and any(tensor.dtype == torch.bool for tensor in tensors[1:])
    is_sent = may_cross and here and not kwargs.get("non_blocking")
    counts["operators"] += not function.is_view
    counts["waits"] += bool(kind in READS or not stays or is_masked or is_sent)
    owners = {id(getattr(tensor, "held", tensor)): tensor for tensor in tensors} if function._schema.is_mutable else {}
    args, kwargs = tree_map_only(OnDevice, lambda tensor: tensor.held, (args, kwargs))
    result = function(*args, **kwargs | ({"device": torch.device("cpu")} if target else {}))
    return tree_map_only(torch.Tensor, lambda x: owners.get(id(x), OnDevice(x) if stays else x), result)


class _Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return _dispatch(function, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These two would drop their data before any operator saw it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.tensor, torch.as_tensor) and (kwargs or {}).get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        return function(*args, **kwargs or {})


class _Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


@contextmanager
def accelerator(monkeypatch):
    def trainer_arguments(cluster):
        return {"strategy": SingleDeviceStrategy(DEVICE, _Accelerator()), "plugins": [LightningEnvironment()]}

    monkeypatch.setattr(Hardware, "resolve", lambda hardware: [DEVICE])
    monkeypatch.setattr(Cluster, "trainer_arguments", trainer_arguments)
    # PyTorch asks these two about the kind of device.
    monkeypatch.setattr(_foreach_utils, "_get_foreach_kernels_supported_devices", lambda: [DEVICE.type])
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())
    counts.clear()
    with _Constructors(), _Operators():
        yield counts
