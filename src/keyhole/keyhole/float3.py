"""A three-vector that lives in one SIMD register under numba, and is `vec3` under Warp, for portable formulas.

It has `+`, `-`, and `*` by a single-precision number. Arrays of them are float32 of shape (n, 4).
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from keyhole.compiled import Array

Float3 = Any
_LANES, _FLAGS = ir.VectorType(ir.FloatType(), 4), ("contract",)


class _Type(types.Type):
    def __init__(self) -> None:
        super().__init__("float3")


@register_model(_Type)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _LANES)


_FLOAT3 = _Type()


def _primitive(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """An intrinsic of up to three arguments, from a function that is given LLVM's builder and them."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            given = [
                context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            made = emit(builder, *given)
            return context.get_dummy_value() if made is None else made

        typers = {
            2: lambda context, a, b: (result(a, b), generate),
            3: lambda context, a, b, c: (result(a, b, c), generate),
        }
        typer = typers[emit.__code__.co_argcount - 1]
        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        return intrinsic(typer)

    return declare


def _lane(k: int) -> Any:
    return ir.Constant(ir.IntType(32), k)


def _shuffled(builder: Any, a: Any, *order: int) -> Any:
    return builder.shuffle_vector(a, a, ir.Constant(ir.VectorType(ir.IntType(32), 4), list(order)))


def _address(builder: Any, data: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(data, _LANES.as_pointer()), [index])


@_primitive(_FLOAT3)
def at(builder: Any, rows: Array, index: int) -> Float3:
    return builder.load(_address(builder, rows, index), align=4)


@_primitive(types.none)
def assign(builder: Any, rows: Array, index: int, a: Float3) -> None:
    builder.store(a, _address(builder, rows, index), align=4)


@_primitive(types.none)
def accumulate(builder: Any, rows: Array, index: int, a: Float3) -> None:
    """Add to a row. Under Warp this is atomic."""
    address = _address(builder, rows, index)
    builder.store(builder.fadd(builder.load(address, align=4), a, flags=_FLAGS), address, align=4)


@_primitive(types.float32)
def dot(builder: Any, a: Float3, b: Float3) -> Any:
    x, y, z = (builder.extract_element(builder.fmul(a, b), _lane(k)) for k in range(3))
    return builder.fadd(builder.fadd(x, y), z)


@_primitive(_FLOAT3)
def cross(builder: Any, a: Float3, b: Float3) -> Float3:
    ahead, behind = (builder.fmul(p, _shuffled(builder, q, 1, 2, 0, 3), flags=_FLAGS) for p, q in ((a, b), (b, a)))
    return _shuffled(builder, builder.fsub(ahead, behind, flags=_FLAGS), 1, 2, 0, 3)


@_primitive(_FLOAT3)
def _add(builder: Any, a: Float3, b: Float3) -> Float3:
    return builder.fadd(a, b, flags=_FLAGS)


@_primitive(_FLOAT3)
def _subtract(builder: Any, a: Float3, b: Float3) -> Float3:
    return builder.fsub(a, b, flags=_FLAGS)


@_primitive(_FLOAT3)
def _scale(builder: Any, a: Float3, k: Any) -> Float3:
    spread = _shuffled(builder, builder.insert_element(ir.Constant(_LANES, None), k, _lane(0)), 0, 0, 0, 0)
    return builder.fmul(a, spread, flags=_FLAGS)


def _operator(symbols: tuple[Any, ...], second: Any, primitive: Any) -> None:
    def choose(a: Any, b: Any) -> Any:
        def apply(a: Any, b: Any) -> Any:
            return primitive(a, b)

        return apply if (a, b) == (_FLOAT3, second) else None

    for symbol in symbols:
        overload(symbol, jit_options={"forceinline": True})(choose)


_operator((operator.add, operator.iadd), _FLOAT3, _add)
_operator((operator.sub, operator.isub), _FLOAT3, _subtract)
_operator((operator.mul, operator.imul), types.float32, _scale)


@intrinsic
def unpacked(context: Any, a: Float3) -> Any:
    """As three doubles. This and the next are for numba alone."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [builder.fpext(builder.extract_element(values[0], _lane(k)), ir.DoubleType()) for k in range(3)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float64, 3)(a), generate


@intrinsic
def packed(context: Any, three: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        made = ir.Constant(_LANES, [0.0] * 4)
        for k in range(3):
            part = builder.fptrunc(builder.extract_value(values[0], k), ir.FloatType())
            made = builder.insert_element(made, part, _lane(k))
        return made

    return _FLOAT3(types.UniTuple(types.float64, 3)), generate


def for_warp(wp: Any) -> dict[Any, Any]:
    """What stands for each of these functions in Warp's code."""

    @wp.func
    def row_at(rows: Any, index: int):  # type: ignore[no-untyped-def]
        return wp.vec3(rows[index, 0], rows[index, 1], rows[index, 2])

    @wp.func
    def assign_row(rows: Any, index: int, a: Any) -> None:
        for k in range(3):
            rows[index, k] = a[k]

    @wp.func
    def add_to_row(rows: Any, index: int, a: Any) -> None:
        for k in range(3):
            wp.atomic_add(rows, index, k, a[k])

    return {at: row_at, assign: assign_row, accumulate: add_to_row, dot: wp.dot, cross: wp.cross}
