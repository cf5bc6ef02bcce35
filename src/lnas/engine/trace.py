"""Records what a network's own `forward` does, by handing it a symbolic image. No operation is named here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.engine import tape
from lnas.engine.tape import ACTIVATION, AVERAGE, COPY, DENSE, DEPTHWISE, MAXIMUM, OPERAND, PRODUCT, SUM, UNGATED

Pair = tuple[int, int]


class UntraceableError(Exception):
    """The network does something that the tape has no step for."""


class Window(NamedTuple):
    sides: Pair
    output: Pair
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Pair = (0, 0)
    """Above and to the left. It is negative for an input that was shifted."""


class TapeStep(NamedTuple):
    kind: int
    operands: np.ndarray
    output: int
    channels: int
    window: Window
    weight: Tensor | None
    first_row: int = 0
    """Of the weight, whose rows the groups of a convolution divide between their steps."""
    function: int = 0
    times_input: bool = False
    module: nn.Module | None = None
    """Of a step that PyTorch computes between two sweeps. It reads the whole output of the step before."""


class Norm(NamedTuple):
    planes: np.ndarray
    mean: Tensor | None
    var: Tensor | None
    gamma: Tensor | None
    beta: Tensor | None
    momentum: float
    eps: float
    is_frozen: bool
    """Whether it goes by its stored statistics. A bias is a frozen norm without any."""


class GateRow(NamedTuple):
    row: int


@dataclass
class Trace:
    batch_statistics: bool
    apart: frozenset[int] = frozenset()
    """The norms, by their place, that get a copy of their input. The others mark its planes as normalised."""
    steps: list[TapeStep] = field(default_factory=list)
    norms: list[Norm] = field(default_factory=list)
    planes: int = 0
    normed: dict[int, int] = field(default_factory=dict)
    """The norm of each plane that has one."""
    read: set[int] = field(default_factory=set)
    clashes: set[int] = field(default_factory=set)
    """The norms whose input was then read as it is. Such a trace is void, and the next must keep them `apart`."""

    def fresh(self, channels: int, sides: Pair) -> "Value":
        term = np.zeros(channels, OPERAND)
        term["plane"], term["low"], term["high"] = self.planes + np.arange(channels), -np.inf, np.inf
        self.planes += channels
        return Value(self, [term], channels, sides)

    def emit(
        self, kind: int, operands: np.ndarray, channels: int, window: Window, weight: Tensor | None = None, **rest: Any
    ) -> "Value":
        raw = operands["plane"][operands["normed"] == 0].tolist()
        self.clashes.update(self.normed[plane] for plane in self.normed.keys() & raw)
        self.read.update(operands["plane"].tolist())
        self.steps.append(TapeStep(kind, operands, self.planes, channels, window, weight, **rest))
        return self.fresh(channels, window.output)


def lacking(error: AttributeError | TypeError) -> str:
    """The symbolic image lacks most of what a tensor can do."""
    return f"something that the tape has no step for ({error})"


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise UntraceableError(otherwise)


@dataclass
class Value:
    """A sum of `terms`, each one operand a channel. It is computed only once something needs it as planes."""

    trace: Trace
    terms: list[np.ndarray]
    channels: int
    sides: Pair
    offset: Pair = (0, 0)
    is_shared: bool = False
    """Whether it is a slice or was sliced. In PyTorch, a change to one in place would then show in the other."""

    @property
    def shape(self) -> tuple[None, int, int, int]:
        return (None, self.channels, *self.sides)

    def dim(self) -> int:
        return 4

    def plain(self, clamped: bool = True, shifted: bool = False) -> np.ndarray:
        """One ungated operand for each channel. The flags say what else the reader can apply by itself."""
        require(shifted or self.offset == (0, 0), "padding that no convolution follows")
        if len(self.terms) != 1 or self.terms[0]["gate"].any():
            operands = np.stack(self.terms, 1).ravel() if self.terms else np.zeros(0, OPERAND)
            self.terms = self.trace.emit(SUM, operands, self.channels, Window(self.sides, self.sides)).terms
        return self.terms[0] if clamped or not _is_clamped(self.terms[0]) else self.copy().terms[0]

    def copy(self) -> "Value":
        return self.trace.emit(COPY, self.plain(), self.channels, Window(self.sides, self.sides))

    def through(self, module: nn.Module, shape: Sequence[int]) -> "Value":
        window = Window(self.sides, _pair(shape[1:]))
        output = self.trace.emit(COPY, self.copy().plain(), shape[0], window, module=module)
        # No sweep takes its statistics, so a norm needs a copy.
        self.trace.read.update(output.plain()["plane"].tolist())
        return output

    def of(self, term: np.ndarray) -> "Value":
        return Value(self.trace, [term], len(term), self.sides)

    def clone(self) -> "Value":
        return self.of(self.plain())

    def become(self, other: "Value") -> "Value":
        """What an operation in place does: everyone who holds this value sees the new one."""
        require(not self.is_shared, "a change in place to a slice")
        self.terms = other.terms
        return self

    def summands(self) -> list[np.ndarray]:
        linear = self.offset == (0, 0) and not any(map(_is_clamped, self.terms))
        return self.terms if linear else [self.plain(clamped=False)]

    def __add__(self, other: "Value") -> "Value":
        require(isinstance(other, Value) and other.shape == self.shape, "a sum that broadcasts")
        return Value(self.trace, self.summands() + other.summands(), self.channels, self.sides)

    def __iadd__(self, other: "Value") -> "Value":
        return self.become(self + other)

    def __mul__(self, gate: "GateRow | float | Value") -> "Value":
        if isinstance(gate, Value):
            return _product(gate, self) if self.sides == (1, 1) else _product(self, gate)
        if not isinstance(gate, GateRow):
            require(isinstance(gate, float) and gate == 0, "a product")
            return Value(self.trace, [], self.channels, self.sides)
        term = self.plain(clamped=False).copy()
        term["gate"] = gate.row
        return self.of(term)

    def __getitem__(self, index: tuple[slice, ...]) -> "Value":
        require(len(index) == 2 and index[0] == slice(None) and isinstance(index[1], slice), "an index")
        part = self.of(self.plain()[index[1]])
        self.is_shared = part.is_shared = True
        return part

    def sigmoid(self) -> "Value":
        return _activation(tape.SIGMOID, False, self)

    def mean(self, dim: Sequence[int], keepdim: bool = False) -> "Value":
        require(keepdim and sorted(axis % 4 for axis in dim) == [2, 3], "a mean of other than each channel's pixels")
        return _avg_pool(self, self.sides)

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        require(function in _RULES, getattr(function, "__name__", str(function)))
        return _RULES[function](*args, **(kwargs or {}))


def _is_clamped(term: np.ndarray) -> bool:
    return bool((term["low"] > -np.inf).any() or (term["high"] < np.inf).any())


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def _clamp(x: Value, min_val: float = 0.0, max_val: float = np.inf, inplace: bool = False) -> Value:
    term = x.plain().copy()
    term["low"], term["high"] = term["low"].clip(min_val, max_val), term["high"].clip(min_val, max_val)
    return x.become(x.of(term)) if inplace else x.of(term)


def _activation(function: int, times_input: bool, x: Value, inplace: bool = False) -> Value:
    window = Window(x.sides, x.sides)
    output = x.trace.emit(ACTIVATION, x.plain(), x.channels, window, function=function, times_input=times_input)
    return x.become(output) if inplace else output


def _gelu(x: Value, approximate: str = "none") -> Value:
    return _activation(tape.NORMAL if approximate == "none" else tape.NORMAL_BY_TANH, True, x)


def _product(x: Value, factor: Value) -> Value:
    """As in squeeze-and-excitation."""
    require(factor.shape == (None, x.channels, 1, 1), "a product by other than one number for each channel")
    operands = np.concatenate([x.plain(), factor.copy().terms[0]])
    return x.trace.emit(PRODUCT, operands, x.channels, Window(x.sides, x.sides))


def _conv(
    x: Value, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Value:
    require(_are_parameters(weight, bias), "a convolution with a computed weight or bias")
    require(weight.shape[1] * groups == x.channels, "a convolution of the wrong width")
    require(not isinstance(padding, str), "a padding that is given by its name")
    require(x.offset == (0, 0) or _pair(padding) == (0, 0), "two paddings")
    kernel, stride, dilation, padding = _pair(weight.shape[2:]), _pair(stride), _pair(dilation), _pair(padding)
    rows, columns = ((x.sides[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1 for i in (0, 1))
    require(min(rows, columns) > 0, "an image smaller than a kernel")
    padding = (padding[0] - x.offset[0], padding[1] - x.offset[1])
    window, operands = Window(x.sides, (rows, columns), kernel, stride, dilation, padding), x.plain(shifted=True)
    if groups == x.channels == len(weight) > 1:
        output = x.trace.emit(DEPTHWISE, operands, groups, window, weight)
    else:
        each, parts = len(weight) // groups, enumerate(np.split(operands, groups))
        output = _cat([x.trace.emit(DENSE, part, each, window, weight, first_row=at * each) for at, part in parts], 1)
    return output if bias is None else _normed(output, None, None, None, bias, 0.0, 0.0, is_frozen=True)


def _are_parameters(*tensors: Tensor | None) -> bool:
    return all(tensor is None or type(tensor) is nn.Parameter for tensor in tensors)


def _pad(x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Value:
    shifts = len(pad) == 4 and -pad[0] == pad[1] >= 0 and -pad[2] == pad[3] >= 0
    require(shifts and mode == "constant" and not value, "padding other than a shift")
    return Value(x.trace, [x.plain()], x.channels, x.sides, (pad[3], pad[1]))


def _max_pool(
    x: Value, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, **rest: Any
) -> Value:
    require(not rest.get("return_indices"), "a pool's indices")
    output = F.max_pool2d(torch.ones(1, *x.sides), kernel_size, stride, padding, dilation, **rest).shape[1:]
    window = Window(x.sides, *map(_pair, (output, kernel_size, stride or kernel_size, dilation, padding)))
    return x.trace.emit(MAXIMUM, x.plain(), x.channels, window)


def _avg_pool(x: Value, kernel: Any, stride: Any = None, padding: Any = 0, ceil: bool = False, *rest: Any) -> Value:
    # PyTorch itself says what each window is divided by, whatever the options.
    ones = torch.ones(1, *x.sides)
    shares = F.avg_pool2d(ones, kernel, stride, padding, ceil, *rest)
    shares /= F.avg_pool2d(ones, kernel, stride, padding, ceil, divisor_override=1)
    window = Window(x.sides, *map(_pair, (shares.shape[1:], kernel, stride or kernel, 1, padding)))
    return x.trace.emit(AVERAGE, x.plain(), x.channels, window, shares)


def _adaptive_avg_pool(x: Value, output_size: Any) -> Value:
    require(_pair(output_size) == (1, 1), "an adaptive pool to more than one pixel")
    return _avg_pool(x, x.sides)


def _batch_norm(
    x: Value, mean: Tensor, var: Tensor, weight: Tensor, bias: Tensor, training: bool, momentum: float, eps: float
) -> Value:
    require(x.trace.batch_statistics or not training, "a norm that trains in a network that does not")
    require(mean is None or all(mean is not norm.mean for norm in x.trace.norms), "a norm that is used twice")
    require(_are_parameters(weight, bias), "a norm with a computed scale or shift")
    return _normed(x, mean, var, weight, bias, momentum, eps, is_frozen=not training)


def _normed(x: Value, *norm: Any, is_frozen: bool) -> Value:
    trace, term = x.trace, x.plain(clamped=False)
    planes = set(term["plane"].tolist())
    is_own = len(planes) == len(term) and trace.steps and min(planes) >= trace.steps[0].output
    is_free = planes.isdisjoint(trace.read) and trace.normed.keys().isdisjoint(planes)
    term = term.copy() if is_own and is_free and len(trace.norms) not in trace.apart else x.copy().terms[0]
    term["normed"] = True
    trace.normed.update(dict.fromkeys(term["plane"].tolist(), len(trace.norms)))
    trace.norms.append(Norm._make([term["plane"], *norm, is_frozen]))
    return x.of(term)


def _cat(values: Sequence[Value], dim: int = 0) -> Value:
    require(dim == 1 and len({value.sides for value in values}) == 1, "a concatenation of other than channels")
    return values[0].of(np.concatenate([value.plain() for value in values]))


def _dropout(x: Value, p: float = 0.5, training: bool = True, inplace: bool = False) -> Value:
    require(not (training and p), "dropout")
    return x


_RULES: dict[Callable[..., Any], Callable[..., Value]] = {
    F.relu: _clamp,
    F.relu6: lambda x, inplace=False: _clamp(x, 0.0, 6.0, inplace),
    F.hardtanh: _clamp,
    F.silu: partial(_activation, tape.SIGMOID, True),
    F.hardswish: partial(_activation, tape.HARD_SIGMOID, True),
    F.hardsigmoid: partial(_activation, tape.HARD_SIGMOID, False),
    torch.sigmoid: Value.sigmoid,
    F.gelu: _gelu,
    F.conv2d: _conv,
    F.pad: _pad,
    F.max_pool2d: _max_pool,
    F.avg_pool2d: _avg_pool,
    F.adaptive_avg_pool2d: _adaptive_avg_pool,
    F.batch_norm: _batch_norm,
    F.dropout: _dropout,
    F.dropout2d: _dropout,
    torch.cat: _cat,
    torch.channel_shuffle: lambda x, groups: x.of(x.plain().reshape(groups, -1).T.ravel()),
}


def gate(slot: int) -> GateRow:
    return GateRow(UNGATED + 1 + slot)
