"""The sums by cluster and gene that the verdicts and the markers rest on, in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._expression.genes import GeneMoments
from .._expression.matrix import Expression, linear
from .._expression.summaries import GroupSummary
from .._expression.wide_sums import sum_wide

# A gene's sums lie side by side, in the order of the fields, so each value touches memory once.
_LOGGED, _SHARES, _DETECTED, _VALUES, _SQUARES, _LOGGED_SQUARES = _SUMS = range(6)


@dataclass(frozen=True)
class ClusterSums(GroupSummary):
    """Also of the values that are normalised but not logged, and of both kinds' squares."""

    values: np.ndarray
    squares: np.ndarray
    logged_squares: np.ndarray

    @classmethod
    def of(cls, expression: Expression, codes: np.ndarray) -> ClusterSums:
        def add(chunk: sparse.csr_matrix, codes: np.ndarray, sums: np.ndarray) -> None:
            _add(chunk.indptr, chunk.indices, chunk.data, linear(chunk).data, codes, sums)

        sizes = np.bincount(codes)
        sums = sum_wide(expression, add, (len(sizes), expression.n_genes, len(_SUMS)), codes)
        return cls(sizes, *np.ascontiguousarray(sums.transpose(2, 0, 1)))

    def moments(self) -> GeneMoments:
        """Over all cells."""
        logged, logged_squares, values, squares = (
            sums.sum(axis=0) / self.sizes.sum()
            for sums in (self.logged, self.logged_squares, self.values, self.squares)
        )
        variances = np.maximum([logged_squares - logged**2, squares - values**2], 1e-12)
        return GeneMoments(self.detected.sum(axis=0), logged, variances[0], values, variances[1])


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _add(
    indptr: np.ndarray,
    indices: np.ndarray,
    logged: np.ndarray,
    unlogged: np.ndarray,
    codes: np.ndarray,
    sums: np.ndarray,
) -> None:
    # A cluster at a time, so that its sums stay in the cache.
    for row in np.argsort(codes, kind="mergesort"):
        total, start, stop = sums[codes[row]], np.uint32(indptr[row]), np.uint32(indptr[row + 1])
        scale = 1 / max(np.float64(logged[start:stop].sum()), 1e-30)
        for entry in range(start, stop):
            gene = np.uint32(indices[entry])
            x, y = np.float64(logged[entry]), np.float64(unlogged[entry])
            total[gene, _LOGGED] += x
            total[gene, _SHARES] += x * scale
            total[gene, _DETECTED] += 1
            total[gene, _VALUES] += y
            total[gene, _SQUARES] += y * y
            total[gene, _LOGGED_SQUARES] += x * x
