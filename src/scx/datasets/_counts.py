"""Negative binomial counts, drawn straight into a sparse matrix."""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy import sparse

from .._sparse import as_csr

# Inverting the distribution takes a step per count, so larger means are left to NumPy.
_LARGEST_INVERTED = 20


def draw_counts(
    means: np.ndarray, shapes: np.ndarray, rng: np.random.Generator
) -> sparse.csr_matrix:
    """``shapes`` holds each gene's inverse dispersion. Only non-zero counts take a loop."""
    odds, draws = means / shapes, rng.random(means.shape, np.float32)
    at_zero = np.exp(-shapes * np.log1p(odds))
    flat = np.flatnonzero((draws >= at_zero) | (means > _LARGEST_INVERTED))
    odds, draws, at_zero = (array.ravel()[flat] for array in (odds, draws, at_zero))
    genes = flat % means.shape[1]
    shapes, large = shapes[genes], means.ravel()[flat] > _LARGEST_INVERTED
    counts = _invert(np.where(large, 0, draws), at_zero, shapes, odds / (1 + odds))
    counts[large] = rng.negative_binomial(shapes[large], 1 / (1 + odds[large].astype(float)))
    indptr = flat.searchsorted(np.arange(len(means) + 1) * means.shape[1])
    matrix = as_csr(sparse.csr_matrix((counts, genes, indptr), means.shape))
    matrix.eliminate_zeros()
    return matrix


@njit(cache=True, nogil=True)
def _invert(
    draws: np.ndarray, at_zero: np.ndarray, shapes: np.ndarray, ratios: np.ndarray
) -> np.ndarray:
    counts = np.empty(len(draws), np.float32)
    for entry in range(len(draws)):
        count, chance = 0, np.float64(at_zero[entry])
        left = draws[entry] - chance
        # The chances can add up to a rounding error less than 1.
        while left >= 0 and chance > 1e-10:
            chance *= ratios[entry] * (shapes[entry] + count) / (count + 1)
            left -= chance
            count += 1
        counts[entry] = count
    return counts
