"""Compiled draw/merge steps over the non-zero entries of a CSR matrix.

A row holds a cell's views side by side, each scaled by its weight. That changes
every cluster's gain by the same constant, so the kernel needs no notion of views.

numba has no vector logarithm, so the gain is spelled out as LLVM vector operations, which compile
to whatever SIMD the processor has. They stay in this file, as numba's cache watches no other.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

# Gains are float32 sums. A cell moves only for more than their rounding error,
# so the objective cannot fall.
MIN_GAIN = 1e-5
_FLUSH_EVERY = 256

#: Clusters handled together.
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


def _element(b: ir.IRBuilder, array: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    return b.load(b.gep(array, [index], source_etype=kind), align=4, typ=kind)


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
def _sum_gains(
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
        start, stop = args[5:]
        own = _join(b, [b.load(drawn, align=4, typ=_BLOCK)] * _GROUP)
        running = cgutils.alloca_once(b, _FLOATS)
        b.store(_floats(0.0), running)
        with cgutils.for_range_slice(b, start, stop, start.type(_GROUP)) as (first, _):
            rows, splats = [], []
            for step in range(_GROUP):
                # Past the end, repeat the first entry with a share of zero.
                entry = b.add(first, start.type(step))
                inside = b.icmp_signed("<", entry, stop)
                entry = b.select(inside, entry, first)
                rows.append(_element(b, sums, _element(b, columns, entry, _INT), _BLOCK))
                share = b.select(inside, _element(b, shares, entry, _FLOAT), _FLOAT(0.0))
                splats.append(_splat(b, share))
            p = _join(b, splats)
            s = b.fsub(_join(b, rows), b.fmul(p, own, flags=_FUSED), flags=_FUSED)
            b.store(b.fadd(b.load(running, typ=_FLOATS), _gain(b, s, p)), running)
        wide = b.load(running, typ=_FLOATS)
        total = ir.Constant(_BLOCK, None)
        for offset in range(0, _WIDTH, LANES):
            total = b.fadd(total, _pick(b, wide, wide, range(offset, offset + LANES)))
        # llvmlite skips a plain cast to an opaque pointer, and then refuses to store a vector.
        b.store(total, b.inttoptr(b.ptrtoint(out, start.type), ir.PointerType()), align=4)
        return context.get_dummy_value()

    wide, narrow = types.float32[:, ::1], types.float32[::1]
    return types.void(
        narrow, wide, narrow, types.int32[::1], narrow, types.int64, types.int64
    ), emit


@njit(cache=True, nogil=True, inline="always")
def _size_gain(size: float) -> float:
    """f(size + 1) - f(size)."""
    return np.log(size + 1.0) + size * np.log1p(1.0 / size) if size > 0 else 0.0


@njit(cache=True, nogil=True)
def _cell_gains(
    columns: np.ndarray,
    shares: np.ndarray,
    lanes: np.ndarray,
    own: int,
    is_open: np.ndarray,
    gains: np.ndarray,
    partial: np.ndarray,
    drawn: np.ndarray,
) -> None:
    """Fill ``gains`` with the views' part of the gain, for a cell drawn out of ``own``.

    Blocks with no cluster that ``is_open`` are skipped.
    """
    gains[:] = 0.0
    for block in range(len(lanes)):
        is_needed = False
        for lane in range(LANES):
            drawn[lane] = block * LANES + lane == own
            is_needed |= is_open[block * LANES + lane]
        for start in range(0, len(columns) * is_needed, _FLUSH_EVERY):
            stop = min(start + _FLUSH_EVERY, len(columns))
            _sum_gains(partial, lanes[block], drawn, columns, shares, start, stop)
            for lane in range(LANES):
                gains[block * LANES + lane] += partial[lane]


@njit(cache=True, nogil=True)
def draw_and_merge(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    size_weight: float,
    labels: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    lanes: np.ndarray,
    margins: np.ndarray,
    n_genes: int,
    may_move: bool,
) -> int:
    """Move each of ``cells`` in turn to its best cluster, and count the moves.

    ``lanes`` mirrors ``sums`` in float32 blocks of eight clusters. ``margins`` receives each
    cell's lead over its second-best cluster. Unless cells ``may_move``, nothing else is written,
    and a lead is negative where the cell would move.

    The columns from ``n_genes`` on are cells, and a cell can join only the clusters of those in its
    row. With -1, it can join any.
    """
    gains, is_open = np.empty(lanes.shape[0] * LANES), np.ones(lanes.shape[0] * LANES, np.bool_)
    partial, drawn = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    moves = 0
    for cell in cells:
        own = labels[cell]
        if sizes[own] == 1:
            margins[cell] = np.inf
            continue
        columns = indices[indptr[cell] : indptr[cell + 1]]
        shares = data[indptr[cell] : indptr[cell + 1]]
        if n_genes >= 0:
            is_open[:] = False
            for column in columns[::-1]:
                if column < n_genes:
                    break
                is_open[labels[column - n_genes]] = True
        _cell_gains(columns, shares, lanes, own, is_open, gains, partial, drawn)
        stay = gains[own] - size_weight * _size_gain(sizes[own] - 1.0)
        rival, rival_gain = own, -np.inf
        for cluster in range(len(sizes)):
            if cluster != own and is_open[cluster]:
                gain = gains[cluster] - size_weight * _size_gain(float(sizes[cluster]))
                if gain > rival_gain:
                    rival, rival_gain = cluster, gain
        margins[cell] = stay - rival_gain
        if may_move and rival_gain > stay + MIN_GAIN:
            margins[cell] = rival_gain - stay
            for cluster, sign in ((own, -1), (rival, 1)):
                total, mirror = sums[cluster], lanes[cluster // LANES, :, cluster % LANES]
                for entry in range(len(columns)):
                    column = np.uint32(columns[entry])
                    total[column] += sign * np.float64(shares[entry])
                    mirror[column] = total[column]
                sizes[cluster] += sign
            labels[cell] = rival
            moves += 1
    return moves


@njit(cache=True, nogil=True)
def score_cells(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    size_weight: float,
    sizes: np.ndarray,
    lanes: np.ndarray,
) -> np.ndarray:
    """The gain of merging each outside cell into each cluster."""
    scores = np.empty((len(indptr) - 1, len(sizes)))
    gains, is_open = np.empty(lanes.shape[0] * LANES), np.ones(lanes.shape[0] * LANES, np.bool_)
    partial, drawn = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for cell in range(len(scores)):
        row = slice(indptr[cell], indptr[cell + 1])
        _cell_gains(indices[row], data[row], lanes, np.int64(-1), is_open, gains, partial, drawn)
        for cluster in range(len(sizes)):
            scores[cell, cluster] = gains[cluster] - size_weight * _size_gain(float(sizes[cluster]))
    return scores
