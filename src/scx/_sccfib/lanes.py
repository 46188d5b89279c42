"""The draw/merge gain of a cell's non-zero entries, for eight clusters at once.

numba has no vector logarithm, so the arithmetic is spelled out as LLVM vector
operations, which compile to whatever SIMD the processor has.
"""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8
# Entries handled together. One alone is a long chain that leaves the processor waiting.
_GROUP = 2
_WIDTH = LANES * _GROUP

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_BLOCK = ir.VectorType(_FLOAT, LANES)
_FLOATS, _INTS = ir.VectorType(_FLOAT, _WIDTH), ir.VectorType(_INT, _WIDTH)
_MANTISSA_BITS = 23
# Stands in for an empty cluster: f(_TINY) is far below float32's resolution of a gain.
_TINY = 1e-20
_FUSED = ("contract",)


def _floats(value: float) -> ir.Constant:
    return ir.Constant(_FLOATS, [value] * _WIDTH)


def _ints(value: int) -> ir.Constant:
    return ir.Constant(_INTS, [value] * _WIDTH)


def _pick(b: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: range) -> ir.Value:
    mask = ir.Constant(ir.VectorType(_INT, len(lanes)), list(lanes))
    return b.shuffle_vector(first, second, mask)


def _join(b: ir.IRBuilder, parts: list[ir.Value]) -> ir.Value:
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [_pick(b, parts[i], parts[i + 1], both) for i in range(0, len(parts), 2)]
    return parts[0]


def _splat(b: ir.IRBuilder, value: ir.Value) -> ir.Value:
    vector = b.insert_element(ir.Constant(_BLOCK, None), value, ir.Constant(_INT, 0))
    return b.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, LANES), None))


def _log_ratio(
    b: ir.IRBuilder, total: ir.Value, base: ir.Value, excess: ir.Value | None = None
) -> ir.Value:
    """Emit log(total / base).

    The nearest power of two comes from the bit patterns, and the rest from the series of
    2 atanh(z). Given ``excess = total - base``, precision is kept however small that is.
    """
    base_bits = b.bitcast(base, _INTS)
    gap = b.add(b.sub(b.bitcast(total, _INTS), base_bits), _ints(1 << (_MANTISSA_BITS - 1)))
    exponent = b.ashr(gap, _ints(_MANTISSA_BITS))
    scaled = b.bitcast(b.add(base_bits, b.shl(exponent, _ints(_MANTISSA_BITS))), _FLOATS)
    above = b.fsub(total, scaled) if excess is None else b.fadd(b.fsub(base, scaled), excess)
    z = b.fdiv(above, b.fadd(total, scaled))
    square = b.fmul(z, z)
    series = _floats(2 / 7)
    for coefficient in (2 / 5, 2 / 3, 2.0):
        series = b.fadd(b.fmul(series, square, flags=_FUSED), _floats(coefficient), flags=_FUSED)
    octaves = b.fmul(b.sitofp(exponent, _FLOATS), _floats(math.log(2)))
    return b.fadd(b.fmul(series, z, flags=_FUSED), octaves, flags=_FUSED)


def _gain(b: ir.IRBuilder, s: ir.Value, p: ir.Value) -> ir.Value:
    """Emit f(s + p) - f(s) as p log(s + p) + s log((s + p) / s), which cancels nothing."""
    s = b.select(b.fcmp_ordered(">", s, _floats(_TINY)), s, _floats(_TINY))
    total = b.fadd(s, p)
    return b.fadd(
        b.fmul(p, _log_ratio(b, total, _floats(1.0)), flags=_FUSED),
        b.fmul(s, _log_ratio(b, total, s, p)),
        flags=_FUSED,
    )


@intrinsic
def sum_gains(
    _: Any, out: Any, sums: Any, drawn: Any, columns: Any, shares: Any, start: Any, stop: Any
) -> Any:
    """Set ``out`` to the sum of f(S + p) - f(S) over the entries from ``start`` to ``stop``.

    p is the entry's share and S is ``sums[its column] - p * drawn``. All arrays are contiguous;
    ``columns`` is int32, the others are float32, and their last axis is eight clusters wide.
    """

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        out, sums, drawn, columns, shares = (
            context.make_array(kind)(context, b, value).data
            for kind, value in zip(signature.args[:5], args, strict=False)
        )
        out, sums, drawn = (b.bitcast(p, _BLOCK.as_pointer()) for p in (out, sums, drawn))
        start, stop = args[5:]
        own = _join(b, [b.load(drawn, align=4)] * _GROUP)
        running = cgutils.alloca_once(b, _FLOATS)
        b.store(_floats(0.0), running)
        with cgutils.for_range_slice(b, start, stop, start.type(_GROUP)) as (first, _):
            rows, splats = [], []
            for step in range(_GROUP):
                # Past the end, repeat the first entry with a share of zero.
                entry = b.add(first, start.type(step))
                inside = b.icmp_signed("<", entry, stop)
                entry = b.select(inside, entry, first)
                rows.append(b.load(b.gep(sums, [b.load(b.gep(columns, [entry]))]), align=4))
                share = b.select(inside, b.load(b.gep(shares, [entry])), _FLOAT(0.0))
                splats.append(_splat(b, share))
            p = _join(b, splats)
            s = b.fsub(_join(b, rows), b.fmul(p, own, flags=_FUSED), flags=_FUSED)
            b.store(b.fadd(b.load(running), _gain(b, s, p)), running)
        wide = b.load(running)
        total = ir.Constant(_BLOCK, None)
        for offset in range(0, _WIDTH, LANES):
            total = b.fadd(total, _pick(b, wide, wide, range(offset, offset + LANES)))
        b.store(total, out, align=4)
        return context.get_dummy_value()

    wide, narrow = types.float32[:, ::1], types.float32[::1]
    return types.void(
        narrow, wide, narrow, types.int32[::1], narrow, types.int64, types.int64
    ), emit
