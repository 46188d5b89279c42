"""Exact shares of the objective, gene by gene, in bits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .partition import f

_BITS = 1 / np.log(2)
_TINY = 1e-100


def information_shares(sums: np.ndarray) -> np.ndarray:
    """p(t) p(g|t) log(p(g|t) / p(g)), from each cluster's sum of p(g|cell)."""
    joint = sums / (sums.sum() + _TINY)
    expected = np.outer(joint.sum(axis=1), joint.sum(axis=0))
    # Several times faster than SciPy's rel_entr, as NumPy's log is vectorised.
    return _BITS * joint * np.log((joint + _TINY) / (expected + _TINY))


@dataclass(frozen=True)
class Margin:
    """A cell's gain in one cluster less its gain in another."""

    genes: np.ndarray
    graph: float
    sizes: float


def split_margin(
    row: sparse.csr_matrix, n_genes: int, sums: np.ndarray, sizes: np.ndarray, beta: float
) -> Margin:
    """``sums`` and ``sizes`` are the two clusters', with the cell's joint ``row`` drawn out."""
    shares, touched = row.data.astype(float), np.maximum(sums[:, row.indices], 0)
    growth = f(sizes + 1.0) - f(sizes)
    # Without the last term, every gene would be credited with the cluster's size.
    brackets = f(touched + shares) - f(touched) - shares * growth[:, None]
    parts = np.zeros(row.shape[1])
    parts[row.indices] = _BITS * (brackets[0] - brackets[1])
    by_size = _BITS * (shares.sum() - 1 + 1 / beta) * (growth[0] - growth[1])
    return Margin(parts[:n_genes], float(parts[n_genes:].sum()), float(by_size))
