"""A network as a graph of plain layers, with the shape of every value."""

import copy
import inspect
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from lnas.core.errors import InputError


class Attend(nn.Module):
    """Self-attention between projections. Each head's query, key and value lie together, so heads can be cut."""

    def __init__(self, head_width: int) -> None:
        super().__init__()
        self.head_width = head_width

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = x.unflatten(2, (-1, 3, self.head_width)).permute(3, 0, 2, 1, 4).unbind()
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class _Attention(nn.Sequential):
    def forward(self, x: Tensor, *masks: Any, **options: Any) -> Tensor:  # type: ignore[override]
        if any(mask not in (None, False) for mask in (*masks, *options.values())):
            raise ValueError("its attention is masked")
        return super().forward(x)


def _split_norm(norm: Any) -> nn.Module:
    plain = nn.BatchNorm2d(norm.num_features, norm.eps, norm.momentum, norm.affine)
    plain.load_state_dict(norm.state_dict())
    return nn.Sequential(plain, norm.drop, norm.act)


def _split_attention(attention: Any) -> nn.Module:
    extras = [getattr(attention, name, None) for name in ("q_norm", "k_norm", "norm", "gate")]
    if not all(extra is None or isinstance(extra, nn.Identity) for extra in extras):
        return attention
    for weight in attention.qkv.parameters():
        weight.data = weight.data.unflatten(0, (3, attention.num_heads, -1)).transpose(0, 1).flatten(0, 2)
    return _Attention(attention.qkv, Attend(attention.head_dim), attention.proj, attention.proj_drop)


_FUSED: dict[str, Callable[[Any], nn.Module]] = {
    "timm.layers.norm_act.BatchNormAct2d": _split_norm,
    "timm.layers.attention.Attention": _split_attention,
    "timm.layers.activations.Sigmoid": lambda _: nn.Sigmoid(),
}
"""Layers that all of timm's models share, as plain ones. By name, since timm may not be installed."""


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        # A subclass of a layer with weights, such as a convolution that pads, is still that layer.
        has_weights = isinstance(module, nn.Conv2d | nn.Linear | nn.LayerNorm | nn.GroupNorm)
        return has_weights or isinstance(module, Attend) or super().is_leaf_module(module, name)


def trace(network: nn.Module, example: Tensor, name: str, method: str = "forward") -> fx.GraphModule:
    """Of a copy, in evaluation mode. Each node has in `meta` its `shape`, or None, and its `macs` for one example."""
    network = copy.deepcopy(network).cpu().eval()
    try:
        with torch.no_grad():
            expected = getattr(network, method)(example.clone())
            traced = _graph_of(network, method)
            with FlopCounterMode(display=False) as counter:
                found = _Measurer(traced, counter, len(example)).run(example)
        if not isinstance(found, Tensor):
            raise TypeError(f"it returns a {type(found).__name__}, not one tensor")
        if not (found - expected).norm() <= 1e-3 * expected.norm():
            raise ValueError("its graph computes something else, as it would after a change in place")
    except Exception as error:  # The network's own code may raise anything.
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
        raise InputError(
            f"{name} cannot be cut: torch.fx cannot follow it on images shaped {tuple(example.shape[1:])}. {reason}."
        ) from error
    _flatten_views(traced)
    return traced


def _graph_of(network: nn.Module, method: str) -> fx.GraphModule:
    for path, module in list(network.named_modules()):
        if plain := _FUSED.get(f"{type(module).__module__}.{type(module).__name__}"):
            network.set_submodule(path, plain(module))
        elif vars(module).get("inplace"):
            module.inplace = False  # type: ignore[assignment]
    tracer = _Tracer()
    tracer.traced_func_name = method
    traced = fx.GraphModule(network, tracer.trace(network.eval(), _defaults(getattr(network, method))))
    _simplify(traced)
    return traced.eval()


def _defaults(function: Callable[..., Any]) -> dict[str, Any]:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _simplify(traced: fx.GraphModule) -> None:
    """Leave only what the output depends on: no assertion, no identity and no argument but the images.

    Nothing works in place, since a block's input is kept from one coalition to the next.
    """
    for node in list(traced.graph.nodes):
        module = traced.get_submodule(node.target) if node.op == "call_module" else None
        if isinstance(module, nn.Identity) or (isinstance(module, nn.Dropout) and not module.p):
            node.replace_all_uses_with(node.args[0])
        node.target = {operator.iadd: operator.add, operator.imul: operator.mul}.get(node.target, node.target)
        if node.kwargs.get("inplace"):
            node.update_kwarg("inplace", False)
    images = next(iter(traced.graph.nodes))
    for node in reversed(list(traced.graph.nodes)):
        if node.op != "output" and not node.users and node is not images:
            traced.graph.erase_node(node)
    traced.graph.set_codegen(fx.graph.CodeGen())
    traced.delete_all_unused_submodules()
    traced.recompile()


class _Measurer(fx.Interpreter):
    def __init__(self, traced: fx.GraphModule, counter: FlopCounterMode, examples: int) -> None:
        super().__init__(traced)
        self.counter, self.examples = counter, examples

    def run_node(self, node: fx.Node) -> Any:
        before = self.counter.get_total_flops()
        value = super().run_node(node)
        node.meta["shape"] = tuple(value.shape) if isinstance(value, Tensor) else None
        node.meta["macs"] = (self.counter.get_total_flops() - before) // 2 // self.examples
        return value


def _flatten_views(traced: fx.GraphModule) -> None:
    """`x.view(-1, 400)` would fix a width."""
    for node in traced.graph.nodes:
        if node.target in ("view", "reshape", torch.reshape) and node.op != "call_module":
            before, after = node.args[0].meta["shape"], node.meta["shape"]
            if len(after) == 2 and after[0] == before[0]:
                node.op, node.target, node.args, node.kwargs = "call_function", torch.flatten, (node.args[0], 1), {}
    traced.recompile()
