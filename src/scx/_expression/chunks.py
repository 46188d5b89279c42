"""Passes over the rows of an in-memory, backed or Dask matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import iadd
from typing import Any, TypeVar

import numpy as np
from numba import njit
from scipy import sparse

from .._dask import compute, compute_sum, is_dask, tasks_of
from .._progress import progress
from .._sparse import as_csr, from_arrays, stack_rows
from .._threads import blocks, thread_map

_Result = TypeVar("_Result")
_ROWS, _ENTRIES = 1024, 2**19
_MOST_CHUNKS_PER_SUM = 16
SAMPLED_ROWS = 400


def map_rows(
    matrix: Any, rows: np.ndarray, function: Callable[..., _Result], *per_row: np.ndarray
) -> Iterator[_Result]:
    """Yield ``function(chunk, *slices of per_row)`` over the sorted ``rows``, in order.

    A chunk is canonical CSR and may share memory with the user's matrix: never write to it.
    """
    if is_dask(matrix):
        return iter(compute(_dask_tasks(matrix, rows, function, per_row), "reading cells"))

    def task(part: slice) -> _Result:
        return function(_read(matrix, rows[part]), *(values[part] for values in per_row))

    parts = _chunks(matrix, rows)
    return iter(progress(thread_map(task, parts), "reading cells", len(parts)))


def sum_rows(
    matrix: Any,
    rows: np.ndarray,
    add: Callable[..., None],
    shape: tuple[int, ...],
    *per_row: np.ndarray,
) -> np.ndarray:
    """An array of zeros, after ``add(chunk, *slices of per_row, array)`` for every chunk.

    The array can outweigh a chunk, so several chunks share one, and a cluster adds up its own.
    """
    if is_dask(matrix):

        def of_block(*arguments: Any) -> np.ndarray:
            add(*arguments, total := np.zeros(shape))
            return total

        return compute_sum(_dask_tasks(matrix, rows, of_block, per_row), "reading cells")

    def task(parts: list[slice]) -> np.ndarray:
        total = np.zeros(shape)
        for part in parts:
            add(_read(matrix, rows[part]), *(values[part] for values in per_row), total)
        return total

    parts = _chunks(matrix, rows)
    size = int(np.clip(len(parts) // 16, 1, _MOST_CHUNKS_PER_SUM))
    runs = [parts[run] for run in blocks(len(parts), size)]
    return reduce(iadd, progress(thread_map(task, runs), "reading cells", len(runs)))


def sample_rows(matrix: Any, rows: np.ndarray) -> sparse.csr_matrix:
    """Some of the ``rows``, evenly spaced."""
    return read_rows(matrix, rows[:: -(-len(rows) // SAMPLED_ROWS)])


def read_rows(matrix: Any, rows: np.ndarray) -> sparse.csr_matrix:
    return stack_rows(list(map_rows(matrix, rows, lambda chunk: chunk)))


def _chunks(matrix: Any, rows: np.ndarray) -> list[slice]:
    """In memory they hold like numbers of entries, few enough to stay in the processor's cache."""
    if not sparse.issparse(matrix):
        return blocks(len(rows), _ROWS)
    return blocks(len(rows), int(np.clip(_ENTRIES * matrix.shape[0] / (matrix.nnz + 1), 64, 8192)))


def _read(matrix: Any, rows: np.ndarray) -> sparse.csr_matrix:
    start, stop = int(rows[0]), int(rows[-1]) + 1
    if sparse.issparse(matrix) and stop - start == len(rows):
        entries = slice(matrix.indptr[start], matrix.indptr[stop])
        indptr = matrix.indptr[start : stop + 1] - entries.start
        chunk = from_arrays(matrix.data[entries], matrix.indices[entries], indptr, matrix.shape[1])
    elif not sparse.issparse(matrix) and stop - start < 4 * len(rows):
        # On disk, one long read beats many short ones.
        chunk = matrix[start:stop]
        chunk = _as_chunk(chunk if stop - start == len(rows) else chunk[rows - start])
    else:
        chunk = _as_chunk(matrix[rows])
    if not _is_canonical(chunk.indptr, chunk.indices, chunk.data):
        chunk = chunk.copy()
        chunk.sum_duplicates()
        chunk.eliminate_zeros()
    return chunk


def _as_chunk(rows: Any) -> sparse.csr_matrix:
    return as_csr(rows) if sparse.issparse(rows) else _compress(np.asarray(rows))


def _compress(dense: np.ndarray) -> sparse.csr_matrix:
    """Several times faster than SciPy's conversion, which also takes no float16."""
    values, columns, indptr = _non_zeros(np.ascontiguousarray(dense, np.float32))
    return from_arrays(values, columns, indptr, dense.shape[1])


@njit(cache=True, nogil=True)
def _non_zeros(dense: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    indptr = np.zeros(len(dense) + 1, np.int32)
    for row in range(len(dense)):
        found = 0
        for column in range(dense.shape[1]):
            found += dense[row, column] != 0
        indptr[row + 1] = indptr[row] + found
    values, columns = np.empty(indptr[-1] + 1, np.float32), np.empty(indptr[-1] + 1, np.int32)
    count = np.uint64(0)
    for row in range(len(dense)):
        # Every entry is written and only the kept ones are counted: a branch would be a coin toss.
        for column in range(dense.shape[1]):
            values[count], columns[count] = dense[row, column], column
            count += np.uint64(dense[row, column] != 0)
    return values[:count], columns[:count], indptr


def _dask_tasks(
    matrix: Any, rows: np.ndarray, function: Callable[..., Any], per_row: tuple[np.ndarray, ...]
) -> list[Any]:
    def task(block: Any, local: np.ndarray, *rest: np.ndarray) -> Any:
        return function(_read(block.tocsr() if sparse.issparse(block) else block, local), *rest)

    matrix = matrix.rechunk({1: -1})
    starts = np.r_[0, np.cumsum(matrix.chunks[0])]
    cuts = rows.searchsorted(np.asarray(starts))
    arguments = [
        (block, rows[low:high] - start, *(v[low:high] for v in per_row))
        for block, start, low, high in zip(
            matrix.to_delayed().ravel(), starts, cuts, cuts[1:], strict=False
        )
        if high > low
    ]
    return tasks_of(task, arguments)


@njit(cache=True, nogil=True)
def _is_canonical(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> bool:
    """Sorted, with no repeated entry and no stored zero. Without branches, the loops vectorise."""
    faults = False
    for row in range(len(indptr) - 1):
        columns = indices[indptr[row] : indptr[row + 1]]
        for place in range(len(columns) - 1):
            faults |= columns[place] >= columns[place + 1]
    for entry in range(len(data)):
        faults |= data[entry] == 0
    return not faults
