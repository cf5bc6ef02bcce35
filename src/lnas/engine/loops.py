"""The inner loops. Each keeps a tile of sums in registers, which is what its unrolled variables are for.

A convolution is a weighted sum of shifted planes. `table[sources + k]` is the address of the k-th of them, and
`table[positions + p]` is where pixel p lies in each. With other tables the same loops give input gradients.
"""

from typing import Any

from numba import njit
from numpy import ndarray

from lnas.engine.lanes import LANES, entry, fma, load, splat, spread, store, total
from lnas.engine.tape import TILE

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
    last = channels - 1
    for p in range(0, pixels, 2):
        p0, p1 = entry(table, positions + p), entry(table, positions + p + 1)
        for c0 in range(0, channels, 4):
            # A ragged last tile computes its last channel more than once.
            c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
            w0, w1, w2, w3 = weight + c0 * depth, weight + c1 * depth, weight + c2 * depth, weight + c3 * depth
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
            for k in range(depth):
                at = entry(table, sources + k)
                x, y = load(m, at + p0), load(m, at + p1)
                u0, u1, u2, u3 = spread(m, w0 + k), spread(m, w1 + k), spread(m, w2 + k), spread(m, w3 + k)
                a0, a1, a2, a3 = fma(u0, x, a0), fma(u1, x, a1), fma(u2, x, a2), fma(u3, x, a3)
                b0, b1, b2, b3 = fma(u0, y, b0), fma(u1, y, b1), fma(u2, y, b2), fma(u3, y, b3)
            at = out + p * LANES
            store_two(m, at + c0 * pitch, a0, b0)
            store_two(m, at + c1 * pitch, a1, b1)
            store_two(m, at + c2 * pitch, a2, b2)
            store_two(m, at + c3 * pitch, a3, b3)


@kernel
def store_two(m: ndarray, at: int, a0: Any, a1: Any) -> None:
    store(m, at, a0)
    store(m, at + LANES, a1)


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
    last = channels - 1
    for c in range(0, channels, 4):
        g0, g1 = grad + c * pitch, grad + min(c + 1, last) * pitch
        g2, g3 = grad + min(c + 2, last) * pitch, grad + min(c + 3, last) * pitch
        for k in range(0, depth, 2):
            x0, x1 = entry(table, sources + k), entry(table, sources + min(k + 1, depth - 1))
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
            for p in range(pixels):
                at = entry(table, positions + p)
                x, y = load(m, x0 + at), load(m, x1 + at)
                u0, u1, u2, u3 = load(m, g0 + at), load(m, g1 + at), load(m, g2 + at), load(m, g3 + at)
                a0, a1, a2, a3 = fma(u0, x, a0), fma(u1, x, a1), fma(u2, x, a2), fma(u3, x, a3)
                b0, b1, b2, b3 = fma(u0, y, b0), fma(u1, y, b1), fma(u2, y, b2), fma(u3, y, b3)
            first, second = (total(a0), total(a1), total(a2), total(a3)), (total(b0), total(b1), total(b2), total(b3))
            for j in range(min(4, channels - c)):
                m[out + (c + j) * depth + k] += first[j]
                if k + 1 < depth:
                    m[out + (c + j) * depth + k + 1] += second[j]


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
