"""The smooth activations. Each is a gate between 0 and 1, alone or times its input, and has one rule for that gate."""

from math import inf
from typing import Any

from lnas.engine.lanes import LANES, fma, if_less, load, splat, store
from lnas.engine.loops import kernel
from lnas.engine.tape import HARD_SIGMOID, NORMAL, SIGMOID


@kernel
def _exp(x: Any) -> Any:
    """To five digits: the series of a 64th, squared six times. Beyond ±20, every gate is at its limit."""
    part = x * splat(1 / 64)
    y = fma(fma(fma(part, splat(1 / 720), splat(1 / 120)), part, splat(1 / 24)), part, splat(1 / 6))
    y = fma(fma(fma(y, part, splat(1 / 2)), part, splat(1)), part, splat(1))
    for _ in range(6):
        y = y * y
    return if_less(x, splat(-20), splat(0), if_less(splat(20), x, splat(inf), y))


@kernel
def _sigmoid(x: Any) -> tuple[Any, Any]:
    gate = splat(1) / (splat(1) + _exp(splat(0) - x))
    return gate, gate - gate * gate


@kernel
def _hard_sigmoid(x: Any) -> tuple[Any, Any]:
    zero, sixth = splat(0), splat(1 / 6)
    gate = if_less(x, splat(-3), zero, if_less(splat(3), x, splat(1), fma(x, sixth, splat(0.5))))
    return gate, if_less(splat(-3), x, if_less(x, splat(3), sixth, zero), zero)


@kernel
def _normal(x: Any) -> tuple[Any, Any]:
    """The normal distribution's function, by formula 26.2.17 of Abramowitz and Stegun (1964)."""
    density = splat(0.3989422804) * _exp(splat(-0.5) * x * x)
    t = splat(1) / fma(if_less(x, splat(0), splat(0) - x, x), splat(0.2316419), splat(1))
    series = fma(fma(t, splat(1.330274429), splat(-1.821255978)), t, splat(1.781477937))
    tail = density * t * fma(fma(series, t, splat(-0.356563782)), t, splat(0.319381530))
    return if_less(x, splat(0), tail, splat(1) - tail), density


@kernel
def _normal_by_tanh(x: Any) -> tuple[Any, Any]:
    a, b = splat(1.5957691216), splat(1.5957691216 * 0.044715) * x * x
    gate, slope = _sigmoid(x * (a + b))
    return gate, slope * fma(splat(3), b, a)


@kernel
def _gate(function: int, x: Any) -> tuple[Any, Any]:
    """Its value and its slope."""
    if function == SIGMOID:
        return _sigmoid(x)
    if function == HARD_SIGMOID:
        return _hard_sigmoid(x)
    return _normal(x) if function == NORMAL else _normal_by_tanh(x)


@kernel
def activate(m: Any, step: Any, plane: int) -> None:
    """In place."""
    function, times_input = step.function, step.times_input
    for at in range(plane, plane + step.pixels * LANES, LANES):
        x = load(m, at)
        gate = _gate(function, x)[0]
        store(m, at, gate * x if times_input else gate)


@kernel
def differentiate(m: Any, step: Any, inputs: int, grad: int) -> None:
    """Takes the gradient at `grad` back through the activation, in place."""
    function, times_input = step.function, step.times_input
    for p in range(0, step.pixels * LANES, LANES):
        x = load(m, inputs + p)
        gate, slope = _gate(function, x)
        store(m, grad + p, load(m, grad + p) * (fma(x, slope, gate) if times_input else slope))
