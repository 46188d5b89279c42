"""Cosine nearest neighbours: exact on small inputs, through an inverted file on large ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._progress import progress
from .._sparse import as_csr, one_hot
from .._threads import blocks, thread_map

_EXACT_POINTS = 20_000
_QUERIES_PER_TASK = 256
_POINTS_PER_LIST = 256
_CANDIDATES = 6_000


@dataclass(frozen=True)
class Neighbors:
    """Each row's neighbours, the most similar first."""

    indices: np.ndarray
    similarities: np.ndarray

    def matrix(self, values: np.ndarray, n_columns: int | None = None) -> sparse.csr_matrix:
        """One value per neighbour, as a sparse matrix with the entries in neighbour order."""
        n, k = self.indices.shape
        arrays = (values.flatten(), self.indices.flatten(), np.arange(n + 1) * k)
        return as_csr(sparse.csr_matrix(arrays, shape=(n, n_columns or n)))

    def edges(self, n_columns: int | None = None) -> sparse.csr_matrix:
        return self.matrix(np.ones(self.indices.shape, np.float32), n_columns)

    def pick(self, places: np.ndarray) -> Neighbors:
        """For each row, the neighbours at these places in its list."""
        return Neighbors(
            *(np.take_along_axis(a, places, 1) for a in (self.indices, self.similarities))
        )

    def distances(self) -> sparse.csr_matrix:
        # A zero would be dropped, and duplicate cells would lose their edge.
        return self.matrix(np.maximum(1 - self.similarities, 1e-7))


def unit_rows(points: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return np.ascontiguousarray(points / np.maximum(norms, 1e-20), np.float32)


def find_neighbors(points: np.ndarray, k: int, scales: np.ndarray | None = None) -> Neighbors:
    """The ``k`` other rows most similar to each row.

    With ``scales``, the similarity of i and j is their cosine times ``scales[i] + scales[j]``.
    """
    queries = targets = points = unit_rows(points)
    if scales is not None:
        scaled = points * scales[:, None].astype(np.float32)
        queries, targets = np.hstack([scaled, points]), np.hstack([points, scaled])
    k = min(k, len(points) - 1)
    if len(points) <= _EXACT_POINTS:
        return _search_all(queries, targets, k, np.arange(len(points)))
    return _search_lists(points, queries, targets, k)


def query_neighbors(queries: np.ndarray, points: np.ndarray, k: int) -> Neighbors:
    """The ``k`` points most similar to each query, exactly."""
    k = min(k, len(points))
    return _search_all(unit_rows(queries), unit_rows(points), k, np.full(len(queries), -1))


def strongest(similarities: np.ndarray, k: int, skip: np.ndarray) -> Neighbors:
    """The ``k`` largest entries of each row, leaving out its column in ``skip`` (-1 for none)."""
    found = Neighbors(*(np.empty((len(skip), k), dtype) for dtype in (np.int32, np.float32)))
    similarities = np.ascontiguousarray(similarities, np.float32)
    _select(similarities, skip.astype(np.int64), found.indices, found.similarities)
    return found


def _stack(parts: list[Neighbors]) -> Neighbors:
    return Neighbors(
        np.vstack([p.indices for p in parts]), np.vstack([p.similarities for p in parts])
    )


def _search_all(queries: np.ndarray, points: np.ndarray, k: int, skip: np.ndarray) -> Neighbors:
    parts = blocks(len(queries), _QUERIES_PER_TASK)
    found = thread_map(lambda rows: strongest(queries[rows] @ points.T, k, skip[rows]), parts)
    return _stack(list(progress(found, "finding neighbours", len(parts))))


def _search_lists(
    points: np.ndarray, queries: np.ndarray, targets: np.ndarray, k: int
) -> Neighbors:
    """Cut the points into lists by spherical k-means; search each list's nearest lists."""
    rng = np.random.default_rng(0)
    n_lists = len(points) // _POINTS_PER_LIST
    sample = points[rng.choice(len(points), 32 * n_lists, replace=False)]
    centres = sample[:n_lists]
    for _ in range(4):
        nearest = query_neighbors(sample, centres, 1).indices[:, 0]
        centres = unit_rows(one_hot(nearest)[:, np.unique(nearest)].T @ sample)
    home = query_neighbors(points, centres, 1).indices[:, 0]
    order = np.argsort(home, kind="stable")
    sizes = np.bincount(home, minlength=len(centres))
    members = np.split(order, np.cumsum(sizes)[:-1])

    def search(task: tuple[int, slice]) -> Neighbors:
        index, rows = task
        affinity = centres @ centres[index]
        affinity[index] = np.inf
        ranked = np.argsort(-affinity)
        enough = np.searchsorted(np.cumsum(sizes[ranked]), max(_CANDIDATES, 4 * k)) + 1
        candidates = np.concatenate([members[other] for other in ranked[:enough]])
        similarities = queries[members[index][rows]] @ targets[candidates].T
        found = strongest(similarities, k, np.arange(rows.start, rows.stop))
        return Neighbors(candidates[found.indices].astype(np.int32), found.similarities)

    tasks = [
        (i, rows) for i, size in enumerate(sizes) for rows in blocks(size, 2 * _POINTS_PER_LIST)
    ]
    found = _stack(list(progress(thread_map(search, tasks), "finding neighbours", len(tasks))))
    back = np.argsort(order)
    return Neighbors(found.indices[back], found.similarities[back])


@njit(cache=True, nogil=True)
def _select(values: np.ndarray, skip: np.ndarray, indices: np.ndarray, best: np.ndarray) -> None:
    k, width = best.shape[1], values.shape[1]
    for row in range(len(values)):
        line, top, where = values[row], best[row], indices[row]
        top[:] = -np.inf
        where[:] = 0
        bar = top[k - 1]
        for start in range(0, width, 64):
            block = line[start : start + 64]
            # This count vectorises, and rules out most blocks.
            above = 0
            for offset in range(len(block)):
                above += block[offset] > bar
            if above == 0:
                continue
            for offset in range(len(block)):
                value = block[offset]
                if value > bar and start + offset != skip[row]:
                    place = k - 1
                    while place > 0 and top[place - 1] < value:
                        top[place], where[place] = top[place - 1], where[place - 1]
                        place -= 1
                    top[place], where[place] = value, start + offset
                    bar = top[k - 1]
