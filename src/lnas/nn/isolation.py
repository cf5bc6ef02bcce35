"""An operation may work in place. It then gets a copy of its input, which other edges and layers also read."""

from typing import Any

from torch import nn

_LIBRARIES = ("torch.nn.modules.", "torch_geometric.nn.", "lnas.")
"""Their modules leave their input alone unless they say `inplace`."""
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def isolated[M: nn.Module](module: M) -> M:
    """A hook, unlike a wrapper, leaves the names of the weights as they are, and it goes into an export too."""
    if not all(map(_leaves_input, module.modules())):
        module.register_forward_pre_hook(_copy_input, prepend=True)
    return module


def is_altered(module: nn.Module) -> bool:
    """Whether a call does more than the module's class says, through a hook or a replaced method."""
    own = vars(module)
    hooked = any(hook is not _copy_input for name in _HOOKS for hook in own[name].values())
    return hooked or any(callable(value) and hasattr(type(module), name) for name, value in own.items())


def is_repeatable(module: nn.Module) -> bool:
    """Whether it is known to give the same output for the same input, as any other of its kind would."""
    parts = list(module.modules())
    is_random = any(isinstance(part, nn.modules.dropout._DropoutNd | nn.RReLU) for part in parts)
    return not module.state_dict() and not is_random and all(map(_leaves_input, parts))


def _leaves_input(module: nn.Module) -> bool:
    return type(module).__module__.startswith(_LIBRARIES) and not (vars(module).get("inplace") or is_altered(module))


def _copy_input(module: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    return arguments[0].clone(), *arguments[1:]
