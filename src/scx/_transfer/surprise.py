"""Genes that a cell expresses far more than a type would, at the cell's depth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._sparse import row_sums, with_values

# Counts are negative binomial with this shape, and no gene is expected less than a stray count.
_SHAPE, _STRAY_COUNTS = 5.0, 0.005
# In nats. A gene counts from the first, and no further from the second, so that many genes a little
# out of place outweigh a single burst.
_LEAST, _MOST = 3.0, 8.0


@dataclass(frozen=True)
class Expectation:
    """Groups by genes: normalised expression, not logged."""

    levels: np.ndarray
    #: The weight that one of the reference's cells has in a group's level of a gene.
    cell_weights: np.ndarray

    def surprising(
        self,
        logged: sparse.csr_matrix,
        units: np.ndarray,
        groups: np.ndarray,
        members: np.ndarray | None = None,
    ) -> sparse.csr_matrix:
        """Each entry's surprise. The ``members`` of their group are first taken out of it."""
        members = np.zeros(len(groups), bool) if members is None else members
        nats = _excesses(
            (logged.indptr, logged.indices, np.exp(logged.data) - 1),
            units.astype(np.float32),
            groups.astype(np.int64),
            members,
            self.levels,
            self.cell_weights,
        )
        return with_values(logged, nats)

    def signed_surprise(self, logged: np.ndarray, unit: float, group: int) -> np.ndarray:
        """For one cell, in bits: positive for more than expected, and negative for less."""
        counts, expected = np.expm1(logged) / unit, self.levels[group] / unit + _STRAY_COUNTS
        nats = np.array(
            [_deviance(*pair) for pair in zip(counts.tolist(), expected.tolist(), strict=True)]
        )
        return np.sign(counts - expected) * nats / np.log(2)


def count_units(logged: sparse.csr_matrix) -> np.ndarray:
    """The normalised size of one count in each non-empty cell, taken to be its smallest value."""
    return np.expm1(np.minimum.reduceat(logged.data, logged.indptr[:-1]))


def total_surprise(surprising: sparse.csr_matrix) -> np.ndarray:
    return np.log1p(row_sums(surprising))


@njit(cache=True, nogil=True)
def _deviance(count: float, expected: float) -> float:
    """The log-likelihood that is lost by expecting this, and not the count itself."""
    own = count * np.log(count / expected) if count > 0 else 0.0
    return own - (count + _SHAPE) * np.log((count + _SHAPE) / (expected + _SHAPE))


@njit(cache=True, nogil=True, error_model="numpy")
def _excesses(
    linear: tuple[np.ndarray, np.ndarray, np.ndarray],
    units: np.ndarray,
    groups: np.ndarray,
    members: np.ndarray,
    levels: np.ndarray,
    cell_weights: np.ndarray,
) -> np.ndarray:
    indptr, indices, data = linear
    excesses = np.zeros(len(data), np.float32)
    for cell in range(len(groups)):
        level, weight, per_unit = levels[groups[cell]], cell_weights[groups[cell]], 1 / units[cell]
        for entry in range(np.uint32(indptr[cell]), np.uint32(indptr[cell + 1])):
            gene = np.uint32(indices[entry])
            count, expected = data[entry] * per_unit, level[gene] * per_unit
            if members[cell]:
                expected = max(expected - count * weight[gene], 0)
            expected += _STRAY_COUNTS
            # No count that is nearer its expectation than this is surprising enough.
            if count > expected * (50 if count < 1.01 else 2.4 + 8 / count):
                excesses[entry] = min(max(_deviance(count, expected), _LEAST), _MOST) - _LEAST
    return excesses
