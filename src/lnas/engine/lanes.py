"""A vector of LANES floats as a Numba type. LLVM maps it to the registers of whatever CPU compiles it."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
"""One register's worth, so that a kernel's tile of sums never spills."""
intrinsic: Any = extending.intrinsic  # Its stubs count the typing context as an argument of the call.
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


lanes = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """To the element of the first argument that the second names."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


def _vector_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(pointer(context, builder, signature, arguments), VECTOR.as_pointer())


@intrinsic
def load(typing: Any, memory: Any, at: Any) -> Any:
    """The floats from `memory[at]` on. Bounds are not checked: `layout` is what keeps addresses valid."""
    return lanes(memory, types.intp), lambda c, builder, s, a: builder.load(_vector_at(c, builder, s, a), align=4)


@intrinsic
def store(typing: Any, memory: Any, at: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _vector_at(context, builder, signature, arguments), align=4)

    return types.void(memory, types.intp, lanes), emit


def broadcast(builder: Any, number: Any) -> Any:
    first = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)([0] * LANES))


@intrinsic
def splat(typing: Any, number: Any) -> Any:
    return lanes(types.float32), lambda context, builder, signature, arguments: broadcast(builder, arguments[0])


@intrinsic
def spread(typing: Any, memory: Any, at: Any) -> Any:
    """`splat(memory[at])`, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return broadcast(builder, builder.load(pointer(context, builder, signature, arguments)))

    return lanes(memory, types.intp), emit


@intrinsic
def entry(typing: Any, table: Any, at: Any) -> Any:
    """`table[at]`, without the test for a negative index."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(pointer(context, builder, signature, arguments))

    return table.dtype(table, types.intp), emit


def multiply_add(builder: Any, *factors_and_term: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, factors_and_term)


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""
    return lanes(lanes, lanes, lanes), lambda context, builder, signature, arguments: multiply_add(builder, *arguments)


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if a < b else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return lanes(lanes, lanes, lanes, lanes), emit


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, width = arguments[0], LANES
        while (width := width // 2) >= 1:
            upper = ir.VectorType(ir.IntType(32), LANES)([(lane + width) % LANES for lane in range(LANES)])
            vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, upper))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(lanes), emit


def _define(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return lanes(lanes, lanes), lambda context, builder, signature, both: getattr(builder, instruction)(*both)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == lanes else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
