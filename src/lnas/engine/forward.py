"""One step of the tape on one block."""

from typing import Any

from lnas.engine.activations import activate
from lnas.engine.lanes import LANES, entry, fma, if_less, load, splat, spread, store
from lnas.engine.loops import combine, correlate, kernel, multiply
from lnas.engine.tape import ACTIVATION, AVERAGE, DENSE, DEPTHWISE, MAXIMUM, PRODUCT, SUM, Tape


@kernel
def value_at(plane: Any, block: int, worker: int) -> int:
    return plane.value + block * plane.value_block + worker * plane.value_worker


@kernel
def gate_of(t: Tape, gate: int, block: int) -> Any:
    return load(t.memory, t.gates + gate * t.gates_block + block * LANES)


@kernel
def stage(t: Tape, step: Any, channel: int, block: int, worker: int, start: int, out: int) -> None:
    """Normalise and clamp one input channel, from pixel `start` on, into the padded plane at `out`."""
    m, table, inner = t.memory, t.table, step.inner
    operand = t.operands[step.first + channel]
    plane = t.planes[operand.plane]
    source = value_at(plane, block, worker) + start * LANES
    scale, shift, low, high = splat(plane.scale), splat(plane.shift), splat(operand.low), splat(operand.high)
    for p in range(min(step.span, step.pixels_in - start)):
        x = fma(load(m, source + p * LANES), scale, shift)
        x = if_less(x, low, low, x)
        store(m, out + entry(table, inner + p), if_less(high, x, high, x))


@kernel
def list_taps(t: Tape, step: Any, at: int, first: int, area: int, channels: int, sign: int) -> None:
    """Write to `table[at:]` the address of each tap of each of some planes."""
    for channel in range(channels):
        for tap in range(step.tap_count):
            t.table[at + channel * step.tap_count + tap] = first + channel * area + sign * t.table[step.taps + tap]


@kernel
def stage_all(t: Tape, step: Any, block: int, worker: int, start: int) -> None:
    """Stage every input channel of a dense step and list their taps. A fused step's output serves as it is."""
    sources = t.addresses + worker * t.addresses_size
    if step.direct:
        first = value_at(t.planes[t.operands[step.first].plane], block, worker) + start * LANES
        list_taps(t, step, sources, first, step.pitch, step.count, 1)
        return
    first = t.scratch + worker * t.worker_size + step.stage
    for channel in range(step.count):
        stage(t, step, channel, block, worker, start, first + channel * step.area)
    list_taps(t, step, sources, first, step.area, step.count, 1)


@kernel
def _sum(t: Tape, step: Any, channel: int, block: int, worker: int, out: int) -> None:
    sources, factors = t.addresses + worker * t.addresses_size, t.scratch + worker * t.worker_size + t.spare
    terms, live, constant = step.count // step.channels, 0, splat(0)
    for index in range(channel * terms, (channel + 1) * terms):
        operand = t.operands[step.first + index]
        if t.open[operand.gate]:
            plane, gate = t.planes[operand.plane], gate_of(t, operand.gate, block)
            t.table[sources + live] = value_at(plane, block, worker)
            store(t.memory, factors + live * LANES, gate * splat(plane.scale))
            constant = fma(gate, splat(plane.shift), constant)
            live += 1
    store(t.memory, factors + live * LANES, constant)
    combine(t.memory, t.table, sources, live, step.pixels, factors, out)


@kernel
def _pool(t: Tape, step: Any, sources: int, out: int) -> None:
    m, table, taps, origin, weight = t.memory, t.table, step.tap_count, step.origin, step.weight
    averages = step.kind == AVERAGE
    for p in range(0, step.pixels, 2):
        p0, p1, source = entry(table, origin + p), entry(table, origin + p + 1), entry(table, sources)
        a0, a1 = load(m, source + p0), load(m, source + p1)
        if averages:
            for k in range(1, taps):
                source = entry(table, sources + k)
                a0, a1 = a0 + load(m, source + p0), a1 + load(m, source + p1)
            a0, a1 = a0 * spread(m, weight + p), a1 * spread(m, weight + p + 1)
        else:
            for k in range(1, taps):
                source = entry(table, sources + k)
                x, y = load(m, source + p0), load(m, source + p1)
                a0, a1 = if_less(x, a0, a0, x), if_less(y, a1, a1, y)
        store(m, out + p * LANES, a0)
        store(m, out + (p + 1) * LANES, a1)


@kernel
def factor_of(t: Tape, step: Any, channel: int) -> Any:
    """The plane of one pixel that multiplies this channel of a product."""
    return t.planes[t.operands[step.first + step.channels + channel].plane]


@kernel
def multiply_plane(m: Any, plane: int, pixels: int, factor: Any) -> None:
    for at in range(plane, plane + pixels * LANES, LANES):
        store(m, at, load(m, at) * factor)


@kernel
def forward(t: Tape, step: Any, block: int, worker: int) -> None:
    m, table, sources = t.memory, t.table, t.addresses + worker * t.addresses_size
    first = value_at(t.planes[step.output], block, worker)
    if step.kind == DENSE:
        depth = step.count * step.tap_count
        for start in range(0, step.pixels, step.span):
            stage_all(t, step, block, worker, start)
            pixels, out = min(step.span, step.pixels - start), first + start * LANES
            multiply(m, table, sources, depth, step.origin, pixels, step.weight, out, step.pitch, step.channels)
        return
    staged = t.scratch + worker * t.worker_size + step.stage
    list_taps(t, step, sources, staged, 0, 1, 1)
    for channel in range(step.channels):
        out = first + channel * step.pitch
        if step.kind == SUM:
            _sum(t, step, channel, block, worker, out)
            continue
        is_pool = step.kind == AVERAGE or step.kind == MAXIMUM
        stage(t, step, channel, block, worker, 0, staged if is_pool or step.kind == DEPTHWISE else out)
        if step.kind == DEPTHWISE:
            weight = step.weight + channel * step.tap_count
            correlate(m, table, sources, step.tap_count, step.origin, step.pixels, weight, out)
        elif is_pool:
            _pool(t, step, sources, out)
        elif step.kind == ACTIVATION:
            activate(m, step, out)
        elif step.kind == PRODUCT:
            multiply_plane(m, out, step.pixels, load(m, value_at(factor_of(t, step, channel), block, worker)))
