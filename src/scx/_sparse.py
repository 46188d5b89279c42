"""The few CSR operations that SciPy does slowly, or while holding the GIL."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from ._threads import blocks, thread_map

_ROWS_PER_TASK = 1024


def as_csr(matrix: Any) -> sparse.csr_matrix:
    """The one layout that the kernels are compiled for: float32 values, int32 indices."""
    matrix = sparse.csr_matrix(matrix, dtype=np.float32)
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """A matrix that shares the pattern of ``matrix``."""
    values = values.astype(np.float32, copy=False)
    return sparse.csr_matrix((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def row_sums(matrix: sparse.csr_matrix) -> np.ndarray:
    return _row_sums(matrix.indptr, matrix.data)


def scale_rows(matrix: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    per_entry = np.repeat(factors.astype(np.float32), np.diff(matrix.indptr))
    return with_values(matrix, np.multiply(matrix.data, per_entry, out=per_entry))


def normalize_rows(matrix: sparse.csr_matrix, total: float = 1.0) -> sparse.csr_matrix:
    sums = row_sums(matrix)
    return scale_rows(matrix, total / np.where(sums > 0, sums, 1))


def select_columns(matrix: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """``matrix[:, columns]``, for columns without repeats."""
    if np.array_equal(columns, np.arange(matrix.shape[1])):
        return matrix
    places = np.full(matrix.shape[1], -1, np.int32)
    places[columns] = np.arange(len(columns))
    arrays = _renumber(matrix.indptr, matrix.indices, matrix.data, places)
    return sparse.csr_matrix(arrays, shape=(matrix.shape[0], len(columns)))


def group_sums(matrix: sparse.csr_matrix, labels: np.ndarray, n_groups: int) -> np.ndarray:
    """Groups by columns, in float64."""
    sums = np.zeros((n_groups, matrix.shape[1]))
    add_by_group(matrix, labels, sums)
    return sums


@njit(cache=True, nogil=True)
def dense_group_sums(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Groups by columns, in float64."""
    sums = np.zeros((labels.max() + 1, rows.shape[1]))
    for row in range(len(labels)):
        total = sums[labels[row]]
        for column in range(rows.shape[1]):
            total[column] += rows[row, column]
    return sums


def add_by_group(matrix: sparse.csr_matrix, labels: np.ndarray, sums: np.ndarray) -> None:
    _add_rows(matrix.indptr, matrix.indices, matrix.data, labels.astype(np.int64), sums)


def one_hot(labels: np.ndarray, n_groups: int | None = None) -> sparse.csr_matrix:
    shape = (len(labels), n_groups or labels.max() + 1)
    ones = np.ones(len(labels), np.float32)
    return sparse.csr_matrix((ones, labels, np.arange(len(labels) + 1)), shape=shape)


def product(matrix: sparse.csr_matrix, dense: np.ndarray) -> np.ndarray:
    """``matrix @ dense``."""
    dense = np.ascontiguousarray(dense, np.float32)
    out = np.zeros((matrix.shape[0], dense.shape[1]), np.float32)

    def fill(rows: slice) -> None:
        indptr = matrix.indptr[rows.start : rows.stop + 1]
        _gather(indptr, matrix.indices, matrix.data, dense, out[rows])

    list(thread_map(fill, blocks(len(out), _ROWS_PER_TASK)))
    return out


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _row_sums(indptr: np.ndarray, data: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            total += data[entry]
        sums[row] = total
    return sums


@njit(cache=True, nogil=True)
def _renumber(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, places: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values, columns, ends = np.empty_like(data), np.empty_like(indices), np.zeros_like(indptr)
    count = np.uint64(0)
    for row in range(len(indptr) - 1):
        # Every entry is written and only the kept ones are counted: a branch would be a coin toss.
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            place = places[np.uint32(indices[entry])]
            values[count], columns[count] = data[entry], place
            count += np.uint64(place >= 0)
        ends[row + 1] = count
    return values[:count], columns[:count], ends


@njit(cache=True, nogil=True)
def _add_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> None:
    # Unsigned indices spare numba its check for negative ones.
    for row in range(len(labels)):
        total = sums[labels[row]]
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            total[np.uint32(indices[entry])] += data[entry]


@njit(cache=True, nogil=True, fastmath={"contract"})
def _gather(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, dense: np.ndarray, out: np.ndarray
) -> None:
    for row in range(len(out)):
        start, stop = indptr[row], indptr[row + 1]
        fours = stop - (stop - start) % 4
        # Four entries at a time, so that the output is read and written a quarter as often.
        for e in range(start, fours, 4):
            a, b, c, d = indices[e], indices[e + 1], indices[e + 2], indices[e + 3]
            p, q, r, s = data[e], data[e + 1], data[e + 2], data[e + 3]
            for k in range(dense.shape[1]):
                out[row, k] += p * dense[a, k] + q * dense[b, k] + r * dense[c, k] + s * dense[d, k]
        for e in range(fours, stop):
            a, p = indices[e], data[e]
            for k in range(dense.shape[1]):
                out[row, k] += p * dense[a, k]
