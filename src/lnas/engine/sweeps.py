"""Whole passes over the tape. Workers divide the blocks, and meet only where batch statistics make them."""

from collections.abc import Callable
from contextlib import suppress
from math import sqrt
from pathlib import Path
from typing import Any
from zlib import crc32

from numba import njit, prange
from numpy import float64, ndarray

from lnas.engine.backward import backward, grad_at
from lnas.engine.forward import forward, gate_of, value_at
from lnas.engine.lanes import LANES, total
from lnas.engine.loops import kernel, moments
from lnas.engine.tape import UNGATED, Tape

BLOCKWISE, FORWARD, GRADIENT_SUMS, BACKWARD = range(4)


def cached(function: Callable[..., Any]) -> Any:
    """Compiled once and kept on disk, or compiled in each process if Numba can write nowhere."""
    dispatcher: Any = njit(function)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


@cached
def schedule(t: Tape, changed: ndarray, outputs: ndarray, valid: ndarray, stale: ndarray, run: ndarray) -> None:
    """Mark in `run` the steps that the outputs need: none behind a closed gate, and none whose result still holds."""
    for index in range(len(t.steps)):
        step = t.steps[index]
        stale[index] = run[index] = False
        for at in range(step.first, step.first + step.count):
            gate, source = t.operands[at].gate, t.planes[t.operands[at].plane].step
            if changed[gate] or (t.open[gate] and source >= 0 and stale[source]):
                stale[index], valid[index] = True, False
                break
    for index in outputs:
        run[index] = True
    for index in range(len(t.steps) - 1, -1, -1):
        step = t.steps[index]
        run[index] = run[index] and not valid[index]
        if run[index]:
            valid[index] = step.retained
            for at in range(step.first, step.first + step.count):
                source = t.planes[t.operands[at].plane].step
                if t.open[t.operands[at].gate] and source >= 0:
                    run[source] = True


@kernel
def _add_moments(t: Tape, step: Any, block: int, worker: int, of_gradient: bool) -> None:
    """Σ x and Σ x², or else Σ gradient and Σ gradient × (x − mean).

    In 32 bits, Σ x² would lose a variance that is small beside the mean. So a plane is summed around its first value,
    which is put back in 64 bits.
    """
    real = gate_of(t, UNGATED, block)
    count = float64(total(real)) * step.pixels
    for index in range(step.output, step.output + step.channels):
        plane = t.planes[index]
        value = value_at(plane, block, worker)
        first = grad_at(plane, block, worker) if of_gradient else value
        pivot = 0.0 if of_gradient else float64(t.memory[value])
        plains, products = moments(t.memory, first, value, step.pixels, pivot, plane.mean if of_gradient else pivot)
        plain = float64(total(plains * real))
        t.sums[worker, index, 0] += plain + count * pivot
        t.sums[worker, index, 1] += total(products * real) + pivot * (2 * plain + count * pivot)


@kernel
def _work(t: Tape, task: int, index: int, run: ndarray, block: int, worker: int) -> None:
    if task == BLOCKWISE:
        for each in range(len(t.steps)):
            if run[each]:
                forward(t, t.steps[each], block, worker)
        return
    step = t.steps[index]
    if step.direct and task != GRADIENT_SUMS:
        forward(t, t.steps[index - 1], block, worker)  # Recomputing it for the gradient halves the memory.
    if task == BACKWARD:
        backward(t, step, block, worker)
        if step.direct:
            backward(t, t.steps[index - 1], block, worker)
        return
    if task == FORWARD:
        forward(t, step, block, worker)
    if step.normed:
        _add_moments(t, step, block, worker, task == GRADIENT_SUMS)


@njit(parallel=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]
def _share(t: Tape, task: int, index: int, run: ndarray, blocks: int, workers: int) -> None:
    for worker in prange(workers):
        for block in range(worker, blocks, workers):
            _work(t, task, index, run, block, int(worker))


@kernel
def _settle(t: Tape, step: Any, images: int, of_gradient: bool) -> None:
    """Turn the workers' sums into each norm's statistics, or into the terms of its gradient."""
    count = images * step.pixels
    for index in range(step.output, step.output + step.channels):
        plane, plain, product = t.planes[index], 0.0, 0.0
        for worker in range(len(t.sums)):
            plain, product = plain + t.sums[worker, index, 0], product + t.sums[worker, index, 1]
            t.sums[worker, index, 0] = t.sums[worker, index, 1] = 0
        if not plane.normed:
            continue
        if of_gradient:
            inverse = 1 / sqrt(plane.var + plane.eps)
            plane.grad_beta, plane.grad_gamma = plain, product * inverse
            if not plane.frozen:
                plane.slope = -plane.scale * plane.grad_gamma * inverse / count
                plane.offset = -plane.scale * plain / count - plane.slope * plane.mean
        elif not plane.frozen:
            mean = plain / count
            plane.mean, plane.var = mean, abs(product / count - mean * mean)
            plane.scale = plane.gamma / sqrt(plane.var + plane.eps)
            plane.shift = plane.beta - mean * plane.scale


def _compiled(sources: int) -> Any:
    """Numba's disk cache notices a change in this file only, but its key does include what a function closes over."""

    @cached
    def sweep(t: Tape, task: int, run: ndarray, images: int, blocks: int, workers: int) -> int:
        """BLOCKWISE takes each block through the whole tape while it is in cache, which needs fixed statistics."""
        steps = len(t.steps)
        for number in range(1 if task == BLOCKWISE else steps):
            index = steps - 1 - number if task == BACKWARD else number
            step = t.steps[index]
            if task != BLOCKWISE and (step.fused or not run[index]):
                continue
            if task == BACKWARD and step.normed:
                _share(t, task - 1, index, run, blocks, workers)
                _settle(t, step, images, task == BACKWARD)
            _share(t, task, index, run, blocks, workers)
            if task == FORWARD and step.normed:
                _settle(t, step, images, task == BACKWARD)
        return sources

    return sweep


_KERNELS = ("lanes", "tiles", "tape", "loops", "activations", "forward", "backward")
sweep = _compiled(crc32(b"".join(Path(__file__).with_stem(name).read_bytes() for name in _KERNELS), LANES))
