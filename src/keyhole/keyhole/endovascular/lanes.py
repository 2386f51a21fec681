"""The projector's two inner loops, eight lanes at a time.

LLVM does not find a transpose in registers by itself. These are its generic vectors, so any processor runs them.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from keyhole.compiled import Array

LANES = 8
TILE = 32  # a multiple of LANES

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FAST = ("contract",)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(ir.IntType(32), LANES), order))


def _spread(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.Constant(_FLOATS, None), value, ir.IntType(32)(0))
    return _shuffle(builder, one, one, [0] * LANES)


def _at(builder: Any, data: Any, index: Any, offset: int = 0) -> Any:
    return builder.gep(data, [builder.add(index, index.type(offset))])


def _vector_at(builder: Any, data: Any, index: Any, offset: int = 0, kind: Any = _FLOATS) -> Any:
    return builder.bitcast(_at(builder, data, index, offset), kind.as_pointer())


def _unpacked(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array as the pointer to its data."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, numba.types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _mix(builder: Any, a: Any, b: Any, share: Any) -> Any:
    return builder.fadd(a, builder.fmul(builder.fsub(b, a, flags=_FAST), share, flags=_FAST), flags=_FAST)


@intrinsic
def blend_rows(
    typing: Any, out: Array, to: Any, voxels: Array, x: Any, stride: Any, starts: Array, shares: Array, first: Any
) -> Any:
    """For i and j below LANES, with k = first + j and v = starts[k] + x + i:

    `out[to + i TILE + j]` becomes `voxels[v]`, mixed with `shares[k]` of `voxels[v + stride]`. Voxels are uint16.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, to, voxels, x, stride, starts, shares, first = _unpacked(context, builder, signature, arguments)
        shorts, rows = ir.VectorType(ir.IntType(16), LANES), []
        for j in range(LANES):
            start = builder.add(builder.load(_at(builder, starts, first, j)), x)
            a, b = (
                builder.uitofp(builder.load(_vector_at(builder, voxels, index, 0, shorts), align=2), _FLOATS)
                for index in (start, builder.add(start, stride))
            )
            rows.append(_mix(builder, a, b, _spread(builder, builder.load(_at(builder, shares, first, j)))))
        for bit in (1, 2, 4):  # swap this bit of the row's index with that of the lane's
            low = [i if not i & bit else LANES + i - bit for i in range(LANES)]
            for j in (j for j in range(LANES) if not j & bit):
                a, b = rows[j], rows[j + bit]
                rows[j], rows[j + bit] = _shuffle(builder, a, b, low), _shuffle(builder, a, b, [i + bit for i in low])
        for i, column in enumerate(rows):
            builder.store(column, _vector_at(builder, out, to, i * TILE), align=4)

    index = numba.int64
    return numba.void(out, index, voxels, index, index, starts, shares, index), generate


@intrinsic
def add_between(typing: Any, sums: Array, to: Any, columns: Array, start: Any, share: Any) -> Any:
    """For j below TILE, add to `sums[to + j]` `columns[start + j]`, mixed with `share` of the value TILE after it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, to, columns, start, share = _unpacked(context, builder, signature, arguments)
        share = _spread(builder, share)
        for j in range(0, TILE, LANES):
            a, b = (builder.load(_vector_at(builder, columns, start, j + k), align=4) for k in (0, TILE))
            total = _vector_at(builder, sums, to, j)
            added = builder.fadd(builder.load(total, align=4), _mix(builder, a, b, share), flags=_FAST)
            builder.store(added, total, align=4)

    return numba.void(sums, numba.int64, columns, numba.int64, numba.float32), generate
