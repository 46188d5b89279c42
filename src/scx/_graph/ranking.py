"""Keep the largest entries of each row, as blocks of a similarity matrix go by."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

_STRIDE = 32


@intrinsic
def _bits_above(_: Any, line: Any, start: Any, bar: Any) -> Any:
    """A bit for each of the 32 values from ``start``, set where it exceeds ``bar``."""

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        floats, index = ir.VectorType(ir.FloatType(), _STRIDE), ir.IntType(32)
        values = context.make_array(signature.args[0])(context, b, args[0]).data
        first = b.gep(values, [args[1]], source_etype=floats.element)
        bars = b.insert_element(ir.Constant(floats, None), args[2], index(0))
        bars = b.shuffle_vector(bars, bars, ir.Constant(ir.VectorType(index, _STRIDE), None))
        above = b.fcmp_ordered(">", b.load(first, align=4, typ=floats), bars)
        return b.zext(b.bitcast(above, ir.IntType(_STRIDE)), ir.IntType(64))

    return types.int64(types.float32[::1], types.int64, types.float32), emit


@intrinsic
def _trailing_zeros(_: Any, bits: Any) -> Any:
    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return b.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


@njit(cache=True, nogil=True)
def keep_largest(
    block: np.ndarray,
    rows: np.ndarray,
    first_column: int,
    skip: np.ndarray,
    indices: np.ndarray,
    best: np.ndarray,
) -> None:
    """Merge ``block`` into these ``rows`` of ``indices`` and ``best``, which stay sorted.

    ``skip`` holds a column to leave out, for every row of ``best``.
    """
    last, width = best.shape[1] - 1, block.shape[1]
    for place_in_block in range(len(rows)):
        row, line = rows[place_in_block], block[place_in_block]
        bar = best[row, last]
        for start in range(0, width, _STRIDE):
            left = width - start
            bits = _bits_above(line, start, bar) if left >= _STRIDE else (1 << left) - 1
            while bits:
                offset = start + _trailing_zeros(bits)
                bits &= bits - 1
                value, column = line[np.uint32(offset)], first_column + offset
                if value > bar and column != skip[row]:
                    place = np.uint32(last)
                    while place > 0 and best[row, np.uint32(place - 1)] < value:
                        before = np.uint32(place - 1)
                        best[row, place], indices[row, place] = (
                            best[row, before],
                            indices[row, before],
                        )
                        place = before
                    best[row, place], indices[row, place] = value, column
                    bar = best[row, last]


@njit(cache=True, nogil=True)
def scale_by_sums(block: np.ndarray, of_rows: np.ndarray, of_columns: np.ndarray) -> None:
    for row in range(len(of_rows)):
        for column in range(len(of_columns)):
            block[row, column] *= of_rows[row] + of_columns[column]
