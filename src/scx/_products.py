"""A sparse matrix, or its transpose, times a narrow dense one.

numba keeps no running sum of a row in registers, so the inner loops are spelled out as LLVM vector
operations. They stay in this file, as numba's cache watches no other.
"""

from __future__ import annotations

from functools import reduce
from operator import iadd
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from ._threads import blocks, thread_map

_ROWS_PER_TASK, _ROWS_PER_SUM = 1024, 2048
#: Columns are taken this many at a time, and then what is left a cache line at a time.
_WIDE, _LINE = 64, 16


def product(matrix: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """``matrix @ dense``."""
    table, out = _in_lines(dense), _lines(matrix.shape[0], dense.shape[1])

    def fill(rows: slice) -> None:
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        _by_rows(indptr, matrix.indices, matrix.data, table, out[rows], False)

    list(thread_map(fill, blocks(len(out), _ROWS_PER_TASK)))
    return np.ascontiguousarray(out[:, : dense.shape[1]])


def transposed_product(matrix: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """``matrix.T @ dense``."""
    dense_rows = _in_lines(dense)

    def add(rows: slice) -> np.ndarray:
        indptr, table = matrix.indptr[rows.start : rows.stop + 1], _lines(matrix.shape[1], width)
        _by_rows(indptr, matrix.indices, matrix.data, table, dense_rows[rows], True)
        return table

    width, parts = dense.shape[1], blocks(len(dense), _ROWS_PER_SUM)
    return reduce(iadd, thread_map(add, parts))[:, :width]


def _lines(n_rows: int, n_columns: int) -> np.ndarray:
    """Zeros, in rows of whole cache lines. A vector that straddles two takes twice as long."""
    width = _LINE * -(-n_columns // _LINE)
    room = np.zeros(n_rows * width + _LINE, np.float32)
    start = -room.ctypes.data // room.itemsize % _LINE
    return room[start : start + n_rows * width].reshape(n_rows, width)


def _in_lines(dense: np.ndarray) -> np.ndarray:
    lines = _lines(*dense.shape)
    lines[:, : dense.shape[1]] = dense
    return lines


@intrinsic(prefer_literal=True)
def _exchange(
    _: Any, columns: Any, values: Any, table: Any, row: Any, first: Any, width: Any, spread: Any
) -> Any:
    """On ``width`` columns from ``first``: ``row = values @ table[columns]``.

    With ``spread`` it goes the other way, and ``table[columns] += outer(values, row)``.
    """
    number, index = ir.FloatType(), ir.IntType(32)
    vector, is_spread = ir.VectorType(number, width.literal_value), spread.literal_value

    def emit(context: Any, b: ir.IRBuilder, signature: Any, args: Any) -> Any:
        columns, values, table, row = (
            context.make_array(kind)(context, b, value)
            for kind, value in zip(signature.args[:4], args, strict=False)
        )
        first, stride = args[4], b.extract_value(table.shape, 1)

        def place(array: Any, offset: ir.Value, kind: ir.Type = number) -> ir.Value:
            found = b.gep(array.data, [offset], source_etype=kind)
            # llvmlite skips a plain cast to an opaque pointer, and then refuses to store a vector.
            return b.inttoptr(b.ptrtoint(found, first.type), ir.PointerType())

        held = cgutils.alloca_once_value(b, b.load(place(row, first), align=4, typ=vector))
        with cgutils.for_range(b, columns.nitems) as loop:
            column = b.zext(b.load(place(columns, loop.index, index), typ=index), first.type)
            value = b.load(place(values, loop.index), typ=number)
            value = b.insert_element(ir.Constant(vector, None), value, index(0))
            value = b.shuffle_vector(value, value, ir.VectorType(index, vector.count)(None))
            in_table = place(table, b.add(b.mul(column, stride), first))
            source, target = (held, in_table) if is_spread else (in_table, held)
            term = b.fmul(value, b.load(source, align=4, typ=vector), flags=("contract",))
            total = b.fadd(b.load(target, align=4, typ=vector), term, flags=("contract",))
            b.store(total, target, align=4)
        b.store(b.load(held, typ=vector), place(row, first), align=4)
        return context.get_dummy_value()

    line = types.float32[::1]
    return types.void(
        columns, values, types.float32[:, ::1], line, types.int64, width, spread
    ), emit


@njit(cache=True, nogil=True)
def _by_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    spread: bool,
) -> None:
    rest = table.shape[1] - table.shape[1] % _WIDE
    for row in range(len(rows)):
        columns, values = (
            indices[indptr[row] : indptr[row + 1]],
            data[indptr[row] : indptr[row + 1]],
        )
        for first in range(0, rest, _WIDE):
            if spread:
                _exchange(columns, values, table, rows[row], first, _WIDE, True)
            else:
                _exchange(columns, values, table, rows[row], first, _WIDE, False)
        for first in range(rest, table.shape[1], _LINE):
            if spread:
                _exchange(columns, values, table, rows[row], first, _LINE, True)
            else:
                _exchange(columns, values, table, rows[row], first, _LINE, False)
