"""The inner loops. Each keeps a tile of sums in registers, which is what its unrolled variables are for.

A convolution is a weighted sum of shifted planes. `table[sources + k]` is the address of the k-th of them, and
`table[positions + p]` is where pixel p lies in each. With other tables the same loops give input gradients.
"""

from typing import Any

from numba import njit
from numpy import ndarray, uintp

from lnas.engine.lanes import LANES, entry, fma, load, splat, spread, store, total
from lnas.engine.tape import TILE
from lnas.engine.tiles import (
    COLUMNS,
    ROWS,
    add_products,
    columns,
    entries,
    lane,
    loads,
    rows,
    spreads,
    store_tile,
    totals,
    zeros,
)

# Kernels allocate nothing, and without Numba's runtime they do not contend for the arrays' reference counts.
kernel: Any = njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)  # type: ignore[call-overload]


@kernel
def correlate(
    m: ndarray, table: ndarray, sources: int, taps: int, positions: int, pixels: int, weight: int, out: int
) -> None:
    """One output plane: out[p] = Σₖ weight[k] × source k [p]."""
    for p in range(0, pixels, TILE):
        at = positions + p
        p0, p1, p2, p3 = entry(table, at), entry(table, at + 1), entry(table, at + 2), entry(table, at + 3)
        p4, p5, p6, p7 = entry(table, at + 4), entry(table, at + 5), entry(table, at + 6), entry(table, at + 7)
        a0 = a1 = a2 = a3 = a4 = a5 = a6 = a7 = splat(0)
        for k in range(taps):
            w, x = spread(m, weight + k), entry(table, sources + k)
            a0, a1 = fma(w, load(m, x + p0), a0), fma(w, load(m, x + p1), a1)
            a2, a3 = fma(w, load(m, x + p2), a2), fma(w, load(m, x + p3), a3)
            a4, a5 = fma(w, load(m, x + p4), a4), fma(w, load(m, x + p5), a5)
            a6, a7 = fma(w, load(m, x + p6), a6), fma(w, load(m, x + p7), a7)
        store_four(m, out + p * LANES, a0, a1, a2, a3)
        store_four(m, out + (p + 4) * LANES, a4, a5, a6, a7)


@kernel
def store_four(m: ndarray, at: int, a0: Any, a1: Any, a2: Any, a3: Any) -> None:
    store(m, at, a0)
    store(m, at + LANES, a1)
    store(m, at + 2 * LANES, a2)
    store(m, at + 3 * LANES, a3)


@kernel
def correlate_weights(
    m: ndarray, table: ndarray, sources: int, taps: int, positions: int, pixels: int, grad: int, out: int
) -> None:
    """Add the weight gradient of `correlate` to `out`. `grad` is laid out like the sources."""
    last = sources + taps - 1
    for k in range(0, taps, 5):
        x0, x1 = entry(table, sources + k), entry(table, min(sources + k + 1, last))
        x2, x3 = entry(table, min(sources + k + 2, last)), entry(table, min(sources + k + 3, last))
        x4 = entry(table, min(sources + k + 4, last))
        a0 = a1 = a2 = a3 = a4 = splat(0)
        for p in range(pixels):
            at = entry(table, positions + p)
            g = load(m, grad + at)
            a0, a1, a2 = fma(g, load(m, x0 + at), a0), fma(g, load(m, x1 + at), a1), fma(g, load(m, x2 + at), a2)
            a3, a4 = fma(g, load(m, x3 + at), a3), fma(g, load(m, x4 + at), a4)
        sums = (total(a0), total(a1), total(a2), total(a3), total(a4))
        for j in range(min(5, taps - k)):
            m[out + k + j] += sums[j]


@kernel
def multiply(
    m: ndarray,
    table: ndarray,
    sources: int,
    depth: int,
    positions: int,
    pixels: int,
    weight: int,
    out: int,
    pitch: int,
    channels: int,
) -> None:
    """Many output planes, `pitch` apart: out c [p] = Σₖ weight[c, k] × source k [p]."""
    for p in range(0, pixels, COLUMNS):
        places = entries(table, positions + p, columns(0, COLUMNS, 1))
        for c in range(0, channels, ROWS):
            filters, tile = rows(c, channels - 1, depth), zeros()
            for k in range(depth):
                tile = add_products(tile, spreads(m, weight + k, filters), loads(m, entry(table, sources + k), places))
            store_tile(m, out + p * LANES, rows(c, channels - 1, pitch), tile)


@kernel
def multiply_weights(
    m: ndarray,
    table: ndarray,
    sources: int,
    depth: int,
    positions: int,
    pixels: int,
    grad: int,
    pitch: int,
    channels: int,
    out: int,
) -> None:
    """Add the weight gradient of `multiply` to `out`. The planes of `grad` are laid out like the sources."""
    for c in range(0, channels, ROWS):
        planes = rows(c, channels - 1, pitch)
        for k in range(0, depth, COLUMNS):
            taps, tile = entries(table, sources, columns(k, depth - 1, 1)), zeros()
            for p in range(pixels):
                at = entry(table, positions + p)
                tile = add_products(tile, loads(m, grad + at, planes), loads(m, at, taps))
            sums = totals(tile)
            for row in range(ROWS):
                for column in range(COLUMNS):
                    if c + row < channels and k + column < depth:
                        m[uintp(out + (c + row) * depth + k + column)] += lane(sums, row * COLUMNS + column)


@kernel
def combine(m: ndarray, table: ndarray, sources: int, terms: int, pixels: int, factors: int, out: int) -> None:
    """out[p] = factor[terms] + Σₖ factor[k] × source k [p], where each factor is a vector."""
    for p in range(0, pixels * LANES, 4 * LANES):
        a0 = a1 = a2 = a3 = load(m, factors + terms * LANES)
        for k in range(terms):
            w, x = load(m, factors + k * LANES), entry(table, sources + k) + p
            a0, a1 = fma(w, load(m, x), a0), fma(w, load(m, x + LANES), a1)
            a2, a3 = fma(w, load(m, x + 2 * LANES), a2), fma(w, load(m, x + 3 * LANES), a3)
        store_four(m, out + p, a0, a1, a2, a3)


@kernel
def moments(m: ndarray, first: int, second: int, pixels: int, a: float, b: float) -> tuple[Any, Any]:
    """In each lane, Σ (first − a) and Σ (first − a) × (second − b) over two planes."""
    a0 = a1 = b0 = b1 = splat(0)
    u, v = splat(-a), splat(-b)
    for p in range(0, (pixels - 1) * LANES, 2 * LANES):
        x, y = load(m, first + p) + u, load(m, first + p + LANES) + u
        a0, a1 = a0 + x, a1 + y
        b0, b1 = fma(x, load(m, second + p) + v, b0), fma(y, load(m, second + p + LANES) + v, b1)
    if pixels % 2:
        x = load(m, first + (pixels - 1) * LANES) + u
        a0, b0 = a0 + x, fma(x, load(m, second + (pixels - 1) * LANES) + v, b0)
    return a0 + a1, b0 + b1
