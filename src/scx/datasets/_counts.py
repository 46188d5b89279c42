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
    """``shapes`` holds each gene's inverse dispersion."""
    draws = rng.random(means.shape, np.float32)
    # The chance of a zero is at least 1 - mean, which settles most entries.
    flat = np.flatnonzero(draws + means >= 1)
    genes, kept = flat % means.shape[1], means.ravel()[flat]
    shapes, odds, large = shapes[genes], kept / shapes[genes], kept > _LARGEST_INVERTED
    counts = _invert(np.where(large, -1, draws.ravel()[flat]), shapes, odds)
    counts[large] = rng.negative_binomial(shapes[large], 1 / (1 + odds[large].astype(float)))
    indptr = flat.searchsorted(np.arange(len(means) + 1) * means.shape[1])
    matrix = as_csr(sparse.csr_matrix((counts, genes, indptr), means.shape))
    matrix.eliminate_zeros()
    return matrix


@njit(cache=True, nogil=True)
def _invert(draws: np.ndarray, shapes: np.ndarray, odds: np.ndarray) -> np.ndarray:
    counts = np.empty(len(draws), np.float32)
    for entry in range(len(draws)):
        count, chance = 0, np.float64(np.exp(-shapes[entry] * np.log1p(odds[entry])))
        ratio = odds[entry] / (1.0 + odds[entry])
        left = draws[entry] - chance
        # The chances can add up to a rounding error less than 1.
        while left >= 0 and chance > 1e-10:
            chance *= ratio * (shapes[entry] + count) / (count + 1)
            left -= chance
            count += 1
        counts[entry] = count
    return counts
