"""The genes that say more about a cell's batch than about its type."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._products import product
from .._sparse import as_csr

#: The shift's share of a gene's variance, and its ratio to what the corrected components explain.
_LEAST_SHARE, _LEAST_RATIO = 0.03, 0.5


def genes_free_of_shift(
    logged: sparse.csr_matrix, variances: np.ndarray, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """All genes but those that the correction, from ``before`` to ``after``, mostly took out.

    Only a shift that was corrected counts, so a sorted sample keeps its markers.
    """
    centred = before - before.mean(axis=0)
    covariances = product(as_csr(logged.T), centred).T / len(centred)
    slopes = np.linalg.lstsq(np.cov(centred.T, bias=True), covariances, rcond=1e-6)[0]
    shift, rest = (
        (np.cov(part.T) @ slopes * slopes).sum(axis=0) for part in (before - after, after)
    )
    excess = np.minimum(shift / (_LEAST_SHARE * variances), shift / (_LEAST_RATIO * rest + 1e-12))
    # Two protocols can differ in nearly every gene, and then the half that differ least must do.
    return np.flatnonzero(excess <= max(1, np.median(excess)))
