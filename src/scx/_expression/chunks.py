"""Passes over the rows of an in-memory, backed or Dask matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .._progress import progress
from .._sparse import as_csr
from .._threads import blocks, thread_map

_Result = TypeVar("_Result")
_ROWS = 1024


def map_rows(
    matrix: Any, rows: np.ndarray, function: Callable[..., _Result], *per_row: np.ndarray
) -> Iterator[_Result]:
    """Yield ``function(chunk, *slices of per_row)`` over the sorted ``rows``, in order.

    A chunk is canonical CSR and may share memory with the user's matrix: never write to it.
    """
    if hasattr(matrix, "dask"):
        return _map_dask(matrix, rows, function, per_row)

    def task(part: slice) -> _Result:
        return function(_read(matrix, rows[part]), *(values[part] for values in per_row))

    parts = blocks(len(rows), _ROWS)
    return iter(progress(thread_map(task, parts), "reading cells", len(parts)))


def _read(matrix: Any, rows: np.ndarray) -> sparse.csr_matrix:
    start, stop = int(rows[0]), int(rows[-1]) + 1
    if sparse.issparse(matrix) and stop - start == len(rows):
        entries = slice(matrix.indptr[start], matrix.indptr[stop])
        indptr = matrix.indptr[start : stop + 1] - entries.start
        shape = (len(rows), matrix.shape[1])
        chunk = sparse.csr_matrix((matrix.data[entries], matrix.indices[entries], indptr), shape)
    elif not sparse.issparse(matrix) and stop - start < 4 * len(rows):
        # On disk, one long read beats many short ones.
        chunk = matrix[start:stop]
        chunk = chunk if stop - start == len(rows) else chunk[rows - start]
    else:
        chunk = matrix[rows]
    chunk = as_csr(chunk if sparse.issparse(chunk) else _compress(np.asarray(chunk)))
    if not (chunk.has_canonical_format and chunk.data.all()):
        chunk = chunk.copy()
        chunk.sum_duplicates()
        chunk.eliminate_zeros()
    return chunk


def _compress(dense: np.ndarray) -> sparse.csr_matrix:
    """Several times faster than SciPy's conversion, which also takes no float16."""
    present = dense != 0
    indptr = np.r_[0, np.cumsum(np.count_nonzero(present, axis=1))]
    flat = np.flatnonzero(present)
    values = dense.ravel()[flat].astype(np.float32)
    return sparse.csr_matrix((values, flat % dense.shape[1], indptr), dense.shape)


def _map_dask(
    matrix: Any, rows: np.ndarray, function: Callable[..., _Result], per_row: tuple[np.ndarray, ...]
) -> Iterator[_Result]:
    import dask

    def task(block: Any, local_rows: np.ndarray, *values: np.ndarray) -> _Result:
        block = block.tocsr() if sparse.issparse(block) else block
        return function(_read(block, local_rows), *values)

    matrix = matrix.rechunk({1: -1})
    starts = np.r_[0, np.cumsum(matrix.chunks[0])]
    cuts = rows.searchsorted(np.asarray(starts))
    tasks = [
        dask.delayed(task)(block, rows[low:high] - start, *(values[low:high] for values in per_row))
        for block, start, low, high in zip(
            matrix.to_delayed().ravel(), starts, cuts, cuts[1:], strict=False
        )
        if high > low
    ]
    return iter(dask.compute(*tasks))
