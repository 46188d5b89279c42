"""The few CSR operations that SciPy does slowly, or while holding the GIL."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from ._threads import blocks, thread_map

_ROWS_PER_TASK, _ENTRIES_PER_TASK = 1024, 2**19


def as_csr(matrix: Any) -> sparse.csr_matrix:
    """The one layout that the kernels are compiled for: float32 values, int32 indices."""
    matrix = sparse.csr_matrix(matrix, dtype=np.float32)
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    return matrix


def from_arrays(
    values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_columns: int
) -> sparse.csr_matrix:
    """In the kernels' layout. SciPy's constructor would copy any array that is a small slice."""
    matrix = sparse.csr_matrix((len(indptr) - 1, n_columns), dtype=np.float32)
    matrix.data = np.ascontiguousarray(values, np.float32)
    matrix.indices, matrix.indptr = (np.ascontiguousarray(a, np.int32) for a in (indices, indptr))
    return matrix


def with_values(matrix: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """A matrix that shares the pattern of ``matrix``."""
    changed = copy(matrix)
    changed.data = np.ascontiguousarray(values, np.float32)
    return changed


def row_sums(matrix: sparse.csr_matrix) -> np.ndarray:
    return _row_sums(matrix.indptr, matrix.data)


def scale_rows(matrix: sparse.csr_matrix, factors: np.ndarray) -> sparse.csr_matrix:
    scaled = np.empty(matrix.nnz, np.float32)
    _scale_rows(matrix.indptr, matrix.data, factors.astype(np.float32), scaled)
    return with_values(matrix, scaled)


def normalize_rows(matrix: sparse.csr_matrix, total: float = 1.0) -> sparse.csr_matrix:
    sums = row_sums(matrix)
    return scale_rows(matrix, total / np.where(sums > 0, sums, 1))


def select_columns(matrix: sparse.csr_matrix, columns: np.ndarray) -> sparse.csr_matrix:
    """``matrix[:, columns]``, for columns without repeats."""
    if np.array_equal(columns, np.arange(matrix.shape[1])):
        return matrix
    places = np.full(matrix.shape[1], -1, np.int32)
    places[columns] = np.arange(len(columns))
    values, indices, indptr = _renumber(matrix.indptr, matrix.indices, matrix.data, places)
    return from_arrays(values, indices, indptr, len(columns))


def side_by_side(
    left: sparse.csr_matrix, right: sparse.csr_matrix, totals: tuple[float, float]
) -> sparse.csr_matrix:
    """Each row of the two, scaled to their ``totals``. A matrix with a total of 0 stays empty."""
    parts = [
        m if total else as_csr(m.shape) for m, total in zip((left, right), totals, strict=True)
    ]
    indptr = parts[0].indptr + parts[1].indptr
    indices, data = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.float32)

    def fill(rows: slice) -> None:
        starts, first_column = indptr[rows].copy(), 0
        for part, total in zip(parts, totals, strict=True):
            own = part.indptr[rows.start : rows.stop + 1], part.indices, part.data
            _append_rows(*own, total, first_column, starts, indices, data)
            first_column += part.shape[1]

    list(thread_map(fill, blocks(left.shape[0], _ROWS_PER_TASK)))
    return from_arrays(data, indices, indptr, left.shape[1] + right.shape[1])


def stack_rows(chunks: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    starts = np.cumsum([0, *(chunk.nnz for chunk in chunks)])
    indices, data = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)

    def fill(place: int) -> np.ndarray:
        chunk, entries = chunks[place], slice(starts[place], starts[place + 1])
        indices[entries], data[entries] = chunk.indices, chunk.data
        return chunk.indptr[1:] + starts[place]

    indptr = np.concatenate([[0], *thread_map(fill, range(len(chunks)))])
    return from_arrays(data, indices, indptr, chunks[0].shape[1])


def column_moments(matrix: sparse.csr_matrix) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each column, and of its squares."""

    def add(entries: slice) -> np.ndarray:
        return _column_powers(matrix.indices[entries], matrix.data[entries], matrix.shape[1])

    sums = sum(
        thread_map(add, blocks(matrix.nnz, _ENTRIES_PER_TASK)), np.zeros((matrix.shape[1], 2))
    )
    return (sums[:, 0] / matrix.shape[0]).astype(np.float32), sums[:, 1] / matrix.shape[0]


def group_sums(
    matrix: sparse.csr_matrix, labels: np.ndarray, n_groups: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Groups by columns, in float64. Each row counts by its place in ``weights``."""
    sums = np.zeros((n_groups, matrix.shape[1]))
    add_by_group(matrix, labels, sums, weights)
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


def add_by_group(
    matrix: sparse.csr_matrix,
    labels: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray | None = None,
) -> None:
    arrays = matrix.indptr, matrix.indices, matrix.data, labels.astype(np.int64)
    weights = np.ones(len(labels)) if weights is None else weights

    def add(rows: np.ndarray) -> None:
        _add_rows(*arrays, weights, rows, sums)

    list(thread_map(add, rows_by_group(labels)))


def rows_by_group(labels: np.ndarray) -> list[np.ndarray]:
    """Tasks of whole groups, so that no two write the same sums, and those stay in the cache."""
    order = np.argsort(labels, kind="stable")
    firsts = labels[order].searchsorted(labels[order[_ROWS_PER_TASK::_ROWS_PER_TASK]])
    return np.split(order, np.unique(firsts))


def one_hot(labels: np.ndarray, n_groups: int | None = None) -> sparse.csr_matrix:
    shape = (len(labels), n_groups or labels.max() + 1)
    ones = np.ones(len(labels), np.float32)
    return sparse.csr_matrix((ones, labels, np.arange(len(labels) + 1)), shape=shape)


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
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Unsigned indices spare numba its check for negative ones.
    for row in rows:
        total, weight = sums[labels[row]], weights[row]
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            total[np.uint32(indices[entry])] += data[entry] * weight


@njit(cache=True, nogil=True)
def _scale_rows(indptr: np.ndarray, data: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    for row, factor in enumerate(factors):
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            out[entry] = data[entry] * factor


@njit(cache=True, nogil=True)
def _append_rows(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    total: float,
    first_column: int,
    starts: np.ndarray,
    all_indices: np.ndarray,
    all_data: np.ndarray,
) -> None:
    """Write each row from its place in ``starts``, which then moves past it."""
    for row, found in enumerate(_row_sums(indptr, data)):
        factor = np.float32(total / found if found > 0 else total)
        columns, values = (
            indices[indptr[row] : indptr[row + 1]],
            data[indptr[row] : indptr[row + 1]],
        )
        new_columns, new_values = all_indices[starts[row] :], all_data[starts[row] :]
        for entry in range(len(columns)):
            new_columns[entry] = columns[entry] + first_column
            new_values[entry] = values[entry] * factor
        starts[row] += len(columns)


@njit(cache=True, nogil=True)
def _column_powers(indices: np.ndarray, data: np.ndarray, n_columns: int) -> np.ndarray:
    sums = np.zeros((n_columns, 2))
    for entry in range(len(data)):
        column, value = np.uint32(indices[entry]), np.float64(data[entry])
        sums[column, 0] += value
        sums[column, 1] += value * value
    return sums
