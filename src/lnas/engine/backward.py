"""The gradient of one step of the tape on one block.

A plane's gradient is with respect to its normalised value. Readers add to it, and the step that wrote the plane
takes it and leaves zeros, so that the next plane to get that memory starts clean.
"""

from typing import Any

from lnas.engine.activations import differentiate
from lnas.engine.forward import factor_of, gate_of, list_taps, multiply_plane, stage, stage_all, value_at
from lnas.engine.lanes import LANES, entry, fma, if_less, load, splat, spread, store
from lnas.engine.loops import correlate, correlate_weights, kernel, moments, multiply, multiply_weights
from lnas.engine.tape import ACTIVATION, AVERAGE, COPY, DENSE, DEPTHWISE, MAXIMUM, PRODUCT, SUM, UNGATED, Tape


@kernel
def grad_at(plane: Any, block: int, worker: int) -> int:
    return plane.grad + block * plane.grad_block + worker * plane.grad_worker


@kernel
def _take(t: Tape, step: Any, channel: int, block: int, worker: int, start: int, out: int) -> None:
    """Move one output channel's gradient, through its norm, to where its windows start in the plane at `out`."""
    m, table, origin, plane = t.memory, t.table, step.origin, t.planes[step.output + channel]
    grad, value = grad_at(plane, block, worker) + start * LANES, value_at(plane, block, worker) + start * LANES
    real = gate_of(t, UNGATED, block)
    scale, slope, offset = splat(plane.scale), splat(plane.slope) * real, splat(plane.offset) * real
    normed = plane.normed
    for p in range(min(step.span, step.pixels - start)):
        g = load(m, grad + p * LANES)
        if normed:
            g = fma(g, scale, fma(load(m, value + p * LANES), slope, offset))
        store(m, out + entry(table, origin + p), g)
        store(m, grad + p * LANES, splat(0))


@kernel
def _give(t: Tape, step: Any, channel: int, block: int, worker: int, start: int, source: int) -> None:
    """Add the gradient at `source`, through the clamp, to that of one input channel."""
    m, operand = t.memory, t.operands[step.first + channel]
    plane = t.planes[operand.plane]
    if plane.step < 0:
        return
    grad, value = grad_at(plane, block, worker) + start * LANES, value_at(plane, block, worker) + start * LANES
    scale, shift, low, high = splat(plane.scale), splat(plane.shift), splat(operand.low), splat(operand.high)
    for p in range(0, min(step.span, step.pixels_in - start) * LANES, LANES):
        x, zero = fma(load(m, value + p), scale, shift), splat(0)
        store(m, grad + p, load(m, grad + p) + if_less(low, x, if_less(x, high, load(m, source + p), zero), zero))


@kernel
def _sum(t: Tape, step: Any, channel: int, block: int, worker: int, taken: int) -> None:
    m, terms = t.memory, step.count // step.channels
    for index in range(channel * terms, (channel + 1) * terms):
        operand = t.operands[step.first + index]
        plane = t.planes[operand.plane]
        if not t.open[operand.gate]:
            continue
        if t.gate_grads.size and operand.gate != UNGATED:
            plain, product = moments(m, taken, value_at(plane, block, worker), step.pixels, 0.0, 0.0)
            at = operand.gate * t.gates_block + block * LANES
            added = fma(product, splat(plane.scale), plain * splat(plane.shift))
            store(t.gate_grads, at, load(t.gate_grads, at) + added)
        if plane.step >= 0:
            grad, gate = grad_at(plane, block, worker), gate_of(t, operand.gate, block)
            for p in range(0, step.pixels * LANES, LANES):
                store(m, grad + p, fma(gate, load(m, taken + p), load(m, grad + p)))


@kernel
def _cleared(t: Tape, step: Any, spare: int) -> int:
    """A padded plane of zeros, which leaves room for another at `spare`."""
    for at in range(spare + step.area, spare + 2 * step.area, LANES):
        store(t.memory, at, splat(0))
    return spare + step.area


@kernel
def _unpad(t: Tape, step: Any, padded: int, out: int) -> None:
    for p in range(step.pixels_in):
        store(t.memory, out + p * LANES, load(t.memory, padded + entry(t.table, step.inner + p)))


@kernel
def _pool(t: Tape, step: Any, staged: int, value: int, taken: int, spare: int) -> None:
    """Scatter each window's gradient over a padded plane, and leave the plane's inner pixels at `spare`."""
    m, table, zero = t.memory, t.table, splat(0)
    padded, averages = _cleared(t, step, spare), step.kind == AVERAGE
    for p in range(step.pixels):
        origin = entry(table, step.origin + p)
        g, top = load(m, taken + origin), load(m, value + p * LANES)
        if averages:
            g = g * spread(m, step.weight + p)
        for k in range(step.tap_count):
            at, share = origin + entry(table, step.taps + k), g
            if not averages:  # As in PyTorch, the first of several equal maxima takes it all.
                x = load(m, staged + at)
                share, g = if_less(x, top, zero, g), if_less(x, top, g, zero)
            store(m, padded + at, load(m, padded + at) + share)
    _unpad(t, step, padded, spare)


@kernel
def _product(t: Tape, step: Any, channel: int, block: int, worker: int, staged: int, taken: int) -> None:
    m, factor = t.memory, factor_of(t, step, channel)
    grad = grad_at(factor, block, worker)
    store(m, grad, load(m, grad) + moments(m, taken, staged, step.pixels, 0.0, 0.0)[1])
    multiply_plane(m, taken, step.pixels, load(m, value_at(factor, block, worker)))


@kernel
def _scatter(t: Tape, step: Any, block: int, worker: int, taken: int) -> None:
    """The input's gradient, from each tap's share of each window. Gathering would mostly multiply a stride's gaps."""
    m, table, sources = t.memory, t.table, t.addresses + worker * t.addresses_size
    spare, taps = t.scratch + worker * t.worker_size + t.spare, step.tap_count
    shares, origin = spare + 2 * step.area, step.origin
    for channel in range(step.channels):
        table[sources + channel] = taken + channel * step.grad_area
    multiply(
        m, table, sources, step.channels, origin, step.pixels, step.transposed, shares, step.pitch, step.count * taps
    )
    for channel in range(step.count):
        padded = _cleared(t, step, spare)
        for k in range(taps):
            first, share = padded + entry(table, step.taps + k), shares + (channel * taps + k) * step.pitch
            for p in range(step.pixels):
                at = first + entry(table, origin + p)
                store(m, at, load(m, at) + load(m, share + p * LANES))
        _unpad(t, step, padded, spare)
        _give(t, step, channel, block, worker, 0, spare)


@kernel
def _dense(t: Tape, step: Any, block: int, worker: int, start: int) -> None:
    m, table, sources = t.memory, t.table, t.addresses + worker * t.addresses_size
    scratch = t.scratch + worker * t.worker_size
    taken, grads = scratch + step.grad_stage + step.margin, scratch + t.weight_grads + step.weight
    for channel in range(step.channels):
        _take(t, step, channel, block, worker, start, taken + channel * step.grad_area)
    stage_all(t, step, block, worker, start)
    depth, pixels = step.count * step.tap_count, min(step.span, step.pixels - start)
    for part in range(0, pixels, 64):  # So that the planes being multiplied stay in the first-level cache.
        origin, length = step.origin + part, min(64, pixels - part)
        multiply_weights(m, table, sources, depth, origin, length, taken, step.grad_area, step.channels, grads)
    if step.transposed < 0:  # It reads only the image, which needs no gradient.
        return
    if step.strided:
        _scatter(t, step, block, worker, taken)
        return
    first = t.planes[t.operands[step.first].plane]
    list_taps(t, step, sources, taken, step.grad_area, step.channels, -1)
    depth, pixels = step.channels * step.tap_count, min(step.span, step.pixels_in - start)
    out = grad_at(first, block, worker) + start * LANES if step.direct else scratch + t.spare
    pitch = step.pitch if step.direct else step.area
    multiply(m, table, sources, depth, step.inner, pixels, step.transposed, out, pitch, step.count)
    if not step.direct:
        for channel in range(step.count):
            _give(t, step, channel, block, worker, start, out + channel * pitch)


@kernel
def backward(t: Tape, step: Any, block: int, worker: int) -> None:
    if step.kind == DENSE:
        for start in range(0, step.pixels, step.span):
            _dense(t, step, block, worker, start)
        return
    m, table, taps, scratch = t.memory, t.table, step.tap_count, t.scratch + worker * t.worker_size
    staged, taken, spare = scratch + step.stage, scratch + step.grad_stage + step.margin, scratch + t.spare
    sources = t.addresses + worker * t.addresses_size
    list_taps(t, step, sources, staged, 0, 1, 1)
    list_taps(t, step, sources + taps, taken, 0, 1, -1)
    for channel in range(step.channels):
        _take(t, step, channel, block, worker, 0, taken)
        if step.kind == SUM:
            _sum(t, step, channel, block, worker, taken)
            continue
        if step.kind != COPY and step.kind != AVERAGE:
            stage(t, step, channel, block, worker, 0, staged)
        given = spare
        if step.kind == DEPTHWISE:
            weight = step.weight + channel * taps
            grads = scratch + t.weight_grads + weight
            correlate_weights(m, table, sources, taps, step.origin, step.pixels, taken, grads)
            correlate(m, table, sources + taps, taps, step.inner, step.pixels_in, weight, spare)
        elif step.kind == AVERAGE or step.kind == MAXIMUM:
            _pool(t, step, staged, value_at(t.planes[step.output + channel], block, worker), taken, spare)
        else:
            given = taken
            if step.kind == ACTIVATION:
                differentiate(m, step, staged, taken)
            elif step.kind == PRODUCT:
                _product(t, step, channel, block, worker, staged, taken)
        _give(t, step, channel, block, worker, 0, given)
