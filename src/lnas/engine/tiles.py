"""Tuples of vectors, whose loops are unrolled as they compile, so that a tile of sums stays in registers."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from lnas.engine.lanes import LANES, VECTOR, broadcast, intrinsic, lanes, multiply_add, pointer

ROWS = 4
COLUMNS = LANES // ROWS
"""A tile takes half the registers, of which AVX2 has 16 and AVX-512 has 32. Its totals then fill one vector."""


def _packed(builder: Any, values: Iterable[Any]) -> Any:
    return cgutils.pack_array(builder, list(values))


def _counting(count: int) -> Any:
    @intrinsic
    def places(typing: Any, first: Any, last: Any, step: Any) -> Any:
        """(first, first + 1, …) × step. A ragged tile repeats the last."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, last, step = arguments
            numbers = (builder.add(first, first.type(offset)) for offset in range(count))
            capped = (builder.select(builder.icmp_signed("<", number, last), number, last) for number in numbers)
            return _packed(builder, (builder.mul(number, step) for number in capped))

        return types.UniTuple(types.intp, count)(types.intp, types.intp, types.intp), emit

    return places


rows, columns = _counting(ROWS), _counting(COLUMNS)


def _reading(kind: Any, read: Callable[[Any, Any], Any]) -> Any:
    @intrinsic
    def each(typing: Any, memory: Any, base: Any, offsets: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first = pointer(context, builder, signature, arguments)
            places = cgutils.unpack_tuple(builder, arguments[2])
            return _packed(builder, (read(builder, builder.gep(first, [place])) for place in places))

        return types.UniTuple(kind, len(offsets))(memory, types.intp, offsets), emit

    return each


# `load`, `spread` and `entry` at base + each offset.
loads = _reading(lanes, lambda builder, at: builder.load(builder.bitcast(at, VECTOR.as_pointer()), align=4))
spreads = _reading(lanes, lambda builder, at: broadcast(builder, builder.load(at)))
entries = _reading(types.int64, lambda builder, at: builder.load(at))


@intrinsic
def zeros(typing: Any) -> Any:
    tile = types.UniTuple(lanes, ROWS * COLUMNS)
    return tile(), lambda context, builder, signature, arguments: _packed(builder, [VECTOR(None)] * len(tile))


@intrinsic
def add_products(typing: Any, tile: Any, by_row: Any, by_column: Any) -> Any:
    """tile[row × COLUMNS + column] + by_row[row] × by_column[column]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, left, right = (cgutils.unpack_tuple(builder, each) for each in arguments)
        return _packed(
            builder, (multiply_add(builder, left[at // COLUMNS], right[at % COLUMNS], sums[at]) for at in range(LANES))
        )

    return tile(tile, by_row, by_column), emit


@intrinsic
def store_tile(typing: Any, memory: Any, base: Any, offsets: Any, tile: Any) -> Any:
    """Each row's vectors, one after another, from base + its offset on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        first, places = pointer(context, builder, signature, arguments), cgutils.unpack_tuple(builder, arguments[2])
        for at, value in enumerate(cgutils.unpack_tuple(builder, arguments[3])):
            row = builder.bitcast(builder.gep(first, [places[at // COLUMNS]]), VECTOR.as_pointer())
            builder.store(value, builder.gep(row, [ir.IntType(32)(at % COLUMNS)]), align=4)

    return types.void(memory, types.intp, offsets, tile), emit


@intrinsic
def totals(typing: Any, tile: Any) -> Any:
    """A vector with the sum of each vector's lanes. Pairs are folded into one, which halves the shuffles of `total`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def folded(a: Any, b: Any, width: int) -> Any:
            # The lanes that have the bit `width` come from b, and the others from a.
            own = [lane + LANES * bool(lane & width) for lane in range(LANES)]
            masks = (ir.VectorType(ir.IntType(32), LANES)(mask) for mask in (own, [lane ^ width for lane in own]))
            return builder.fadd(*(builder.shuffle_vector(a, b, mask) for mask in masks))

        vectors = cgutils.unpack_tuple(builder, arguments[0])
        while half := len(vectors) // 2:
            vectors = [folded(vectors[at], vectors[at + half], half) for at in range(half)]
        return vectors[0]

    return lanes(tile), emit


@intrinsic
def lane(typing: Any, vector: Any, at: Any) -> Any:
    return types.float32(lanes, types.intp), lambda context, builder, signature, both: builder.extract_element(*both)
