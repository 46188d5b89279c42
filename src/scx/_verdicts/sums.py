"""The sums by cluster and gene that the verdicts rest on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._expression.genes import GeneMoments
from .._expression.matrix import Expression, linear
from .._expression.summaries import GroupSummary


@dataclass(frozen=True)
class ClusterSums:
    """Clusters by genes. Unless named otherwise, values are normalised but not logged."""

    summary: GroupSummary
    values: np.ndarray
    squares: np.ndarray
    logged_squares: np.ndarray

    @classmethod
    def of(cls, expression: Expression, codes: np.ndarray, summary: GroupSummary) -> ClusterSums:
        def add(chunk: sparse.csr_matrix, codes: np.ndarray, sums: np.ndarray) -> None:
            _add_powers(chunk.indptr, chunk.indices, chunk.data, linear(chunk).data, codes, sums)

        sums = expression.sum(add, (len(summary.sizes), expression.n_genes, 3), codes)
        return cls(summary, *sums.transpose(2, 0, 1))

    @property
    def sizes(self) -> np.ndarray:
        return self.summary.sizes

    def moments(self) -> GeneMoments:
        """Over all cells."""
        logged, logged_squares, values, squares = (
            sums.sum(axis=0) / self.sizes.sum()
            for sums in (self.summary.logged, self.logged_squares, self.values, self.squares)
        )
        variances = np.maximum([logged_squares - logged**2, squares - values**2], 1e-12)
        return GeneMoments(
            self.summary.detected.sum(axis=0), logged, variances[0], values, variances[1]
        )


@njit(cache=True, nogil=True)
def _add_powers(
    indptr: np.ndarray,
    indices: np.ndarray,
    logged: np.ndarray,
    unlogged: np.ndarray,
    codes: np.ndarray,
    sums: np.ndarray,
) -> None:
    for row in range(len(codes)):
        total = sums[codes[row]]
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            gene, value = np.uint32(indices[entry]), np.float64(unlogged[entry])
            total[gene, 0] += value
            total[gene, 1] += value * value
            total[gene, 2] += logged[entry] * logged[entry]
