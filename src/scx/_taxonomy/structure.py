"""Is there anything in the data but depth and noise?"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse, stats

from .._expression.components import fit_projection
from .._sparse import as_csr, row_sums
from .._threads import thread_map

_LEADING, _MOST_COMPONENTS = 4, 24
_FALSE_ALARMS = 1e-3
_SMALLEST_CORRELATION = 0.3


def has_structure(values: sparse.csr_matrix, weights: np.ndarray, detected: np.ndarray) -> bool:
    """Do two halves of the genes find a common axis among the cells, depth aside?

    Noise is independent between genes, so what both halves see is real, be it types or a gradient.
    """
    depth = _depth_basis(values, detected)
    freedom = values.shape[0] - depth.shape[1] - 1
    if freedom < 2 * _LEADING:
        return True
    width = int(np.clip(freedom // 20, _LEADING, _MOST_COMPONENTS))

    def axes_of(genes: np.ndarray) -> np.ndarray:
        half = as_csr(values[:, genes])
        axes = fit_projection(half, weights[genes], width, ignore=depth)(half)
        basis, triangle = np.linalg.qr(axes - depth @ (depth.T @ axes))
        return basis * (np.abs(triangle.diagonal()) > 1e-4)

    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    first, second = thread_map(axes_of, (np.sort(shuffled[::2]), np.sort(shuffled[1::2])))
    shared = first.T @ second
    # One faint axis shows as a matching pair of leading components. Many types of equal size have
    # no leading axis, and show as an overlap of the whole subspaces.
    pair_by_chance = stats.beta.isf(_FALSE_ALARMS / _LEADING**2, 0.5, freedom / 2) ** 0.5
    overlap_by_chance = (2 * width**0.5 + 2.5) / freedom**0.5
    return bool(
        np.abs(shared[:_LEADING, :_LEADING]).max() > max(pair_by_chance, _SMALLEST_CORRELATION)
        or np.linalg.norm(shared, 2) > max(overlap_by_chance, _SMALLEST_CORRELATION)
    )


def _depth_basis(values: sparse.csr_matrix, detected: np.ndarray) -> np.ndarray:
    """Smooth functions of the genes that a cell detects, and of the size of its values."""
    mean_value = (row_sums(values) + 1) / (np.diff(values.indptr) + 1)
    a, b = (np.log(x) - np.log(x).mean() for x in (detected, mean_value))
    terms = np.column_stack([np.ones_like(a), a, b, a * a, a * b, b * b, a**3])
    # A handful of cells cannot spare that many degrees of freedom.
    terms = terms[:, : 2 + len(a) // 25]
    return linalg.orth(terms / (np.linalg.norm(terms, axis=0) + 1e-9), 1e-6).astype(np.float32)
