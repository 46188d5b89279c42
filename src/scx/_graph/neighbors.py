"""Cosine nearest neighbours: exact on small inputs, through an inverted file on large ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._dask import Spread
from .._progress import progress
from .._sparse import as_csr, one_hot
from .._threads import blocks, thread_map
from .communities import relabel
from .ranking import keep_largest, scale_by_sums

_POINTS_PER_LIST = 256
_CALIBRATING_POINTS = 400
_QUERIES_PER_TILE, _POINTS_PER_TILE = 256, 1024
_TILES_PER_TASK = 16
_QUERIES_PER_WORKER_TASK = 4 * _TILES_PER_TASK * _QUERIES_PER_TILE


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

    def first(self, k: int) -> Neighbors:
        return Neighbors(self.indices[:, :k], self.similarities[:, :k])

    def distances(self) -> sparse.csr_matrix:
        # A zero would be dropped, and duplicate cells would lose their edge.
        return self.matrix(np.maximum(1 - self.similarities, 1e-7))


def unit_rows(points: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    return np.ascontiguousarray(points / np.maximum(norms, 1e-20), np.float32)


def strongest(similarities: np.ndarray, k: int) -> Neighbors:
    """The ``k`` largest entries in each row of a square matrix, off the diagonal."""
    rows = np.arange(len(similarities))
    found = _unfilled(len(rows), k)
    block = np.ascontiguousarray(similarities, np.float32)
    keep_largest(block, rows, 0, rows, found.indices, found.similarities)
    return found


def find_neighbors(points: np.ndarray, k: int) -> Neighbors:
    """The ``k`` other rows most similar to each row."""
    return NeighborIndex.build(points).among_own(k)[0]


@dataclass(frozen=True)
class NeighborIndex:
    """Unit vectors, cut into lists by spherical k-means. A query reads its nearest lists.

    With too few points for that to pay, there is one list, and the search is exact. Either way a
    query's answer does not depend on the other queries.
    """

    #: Sorted by list. ``order`` holds their rows as given, and ``bounds`` the lists' ends.
    points: np.ndarray
    order: np.ndarray
    bounds: np.ndarray
    #: A query reads this many lists at most, and none whose centre is over ``reach`` times as far
    #: as the nearest. A rare type lies far from every centre, and is strewn over many lists.
    probes: int
    reach: float
    centres: NeighborIndex | None

    @classmethod
    def build(
        cls,
        points: np.ndarray,
        most_probes: int = 24,
        exact_up_to: float = 20_000,
        recall: float = 0.9,
    ) -> NeighborIndex:
        """Queries reach as far as gives ``recall`` in a trial, to ``most_probes`` lists at most."""
        points, n_lists = unit_rows(points), len(points) // _POINTS_PER_LIST
        exact = cls(points, np.arange(len(points)), np.array([0, len(points)]), 1, 1, None)
        if len(points) <= exact_up_to:
            return exact
        sample = points[np.random.default_rng(0).choice(len(points), 32 * n_lists, replace=False)]
        centres = cls.build(sample[:n_lists])
        for _ in range(4):
            nearest = relabel(centres.search(sample, 1).indices[:, 0])
            centres = cls.build(one_hot(nearest).T @ sample)
        home = centres.search(points, 1).indices[:, 0]
        order = np.argsort(home, kind="stable")
        bounds = home[order].searchsorted(np.arange(len(centres.points) + 1))
        trial = sample[-_CALIBRATING_POINTS:]
        wanted = home[exact.search(trial, 16).indices[:, 1:]]
        ranked = centres.search(trial, most_probes)
        in_list = (wanted[:, :, None] == ranked.indices[:, None]).sum(axis=1)
        ratios = _over_nearest(ranked)
        # Where the most lists do not give that recall, reading them all would add little.
        share = min(recall * wanted.size / max(in_list.sum(), 1), 0.995)
        reach = np.quantile(ratios, share, weights=in_list, method="inverted_cdf")
        return cls(points[order], order, bounds, most_probes, float(reach), centres)

    def search(self, queries: np.ndarray, k: int) -> Neighbors:
        """The ``k`` points most similar to each query."""
        k = min(k, len(self.points))
        return self._search(unit_rows(queries), np.full(len(queries), -1), k, None)[0]

    def among_own(self, k: int, scales: np.ndarray | None = None) -> list[Neighbors]:
        """The ``k`` most similar to each point.

        With ``scales``, a second ranking follows: by cosine times ``scales[i] + scales[j]``.
        """
        n = len(self.points)
        scales = None if scales is None else scales[self.order].astype(np.float32)
        back = np.argsort(self.order)
        return [
            Neighbors(found.indices[back], found.similarities[back])
            for found in self._search(self.points, np.arange(n), min(k, n - 1), scales)
        ]

    def among_own_on(self, workers: Spread, k: int) -> Neighbors:
        """The same, by the ``workers`` of a cluster."""
        n, k = len(self.points), min(k, len(self.points) - 1)

        def of_part(start: int) -> Neighbors:
            own = np.arange(start, min(start + _QUERIES_PER_WORKER_TASK, n))
            return self._search(self.points[own], own, k, None)[0]

        parts = workers(of_part, range(0, n, _QUERIES_PER_WORKER_TASK), "finding neighbours")
        back = np.argsort(self.order)
        indices, similarities = zip(*((p.indices, p.similarities) for p in parts), strict=True)
        return Neighbors(np.vstack(indices)[back], np.vstack(similarities)[back])

    def _search(
        self, queries: np.ndarray, skip: np.ndarray, k: int, scales: np.ndarray | None
    ) -> list[Neighbors]:
        rankings = [_unfilled(len(queries), k) for _ in range(1 + (scales is not None))]

        def read(rows: np.ndarray, start: int, stop: int) -> None:
            for part in blocks(len(rows), _QUERIES_PER_TILE):
                own, directions = rows[part], queries[rows[part]]
                for first in range(start, stop, _POINTS_PER_TILE):
                    tile = slice(first, min(first + _POINTS_PER_TILE, stop))
                    block = directions @ self.points[tile].T
                    for found in rankings:
                        if scales is not None and found is not rankings[0]:
                            scale_by_sums(block, scales[own], scales[tile])
                        keep_largest(block, own, first, skip, found.indices, found.similarities)

        def fill(part: slice) -> None:
            rows = np.arange(part.start, part.stop)
            if self.centres is not None:
                probed = self.centres.search(queries[part], self.probes)
                readers = probed.matrix(_over_nearest(probed) <= self.reach, len(self.bounds) - 1)
                readers.eliminate_zeros()
                readers = readers.tocsc()
                # The lists most in demand hold most neighbours, and so raise the bar early.
                for index in np.argsort(-np.diff(readers.indptr), kind="stable"):
                    own = readers.indices[readers.indptr[index] : readers.indptr[index + 1]]
                    if not len(own):
                        break
                    read(rows[own], self.bounds[index], self.bounds[index + 1])
                # A query whose lists held too few points starts again, and reads them all.
                rows = rows[np.isinf(rankings[0].similarities[part, -1])]
                for found in rankings:
                    found.similarities[rows] = -np.inf
            read(rows, 0, len(self.points))
            for found in rankings:
                found.indices[part] = self.order[found.indices[part]]

        size = _QUERIES_PER_TILE * (1 if self.centres is None else _TILES_PER_TASK)
        parts = blocks(len(queries), size)
        list(progress(thread_map(fill, parts), "finding neighbours", len(parts)))
        return rankings


def _over_nearest(found: Neighbors) -> np.ndarray:
    distances = 1.001 - found.similarities
    return distances / distances[:, :1]


def _unfilled(n: int, k: int) -> Neighbors:
    return Neighbors(np.zeros((n, k), np.int32), np.full((n, k), -np.inf, np.float32))
