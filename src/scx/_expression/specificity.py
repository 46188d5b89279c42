"""How specific each gene is to each group of cells."""

from __future__ import annotations

import numpy as np

from .summaries import GroupSummary

_BACKGROUND = 0.03


def specificity(summary: GroupSummary, against: int | None = None) -> np.ndarray:
    """Groups by genes: high for a gene that a group has and the others, or ``against``, lack.

    A gene that is not raised in the group scores 0 or less.
    """
    inside = summary.detected / summary.sizes[:, None]
    if len(inside) == 1:
        return np.zeros_like(inside)
    outside = (inside.sum(axis=0) - inside) / (len(inside) - 1)
    outside = outside if against is None else inside[against]
    return inside * np.log((inside + _BACKGROUND) / (outside + _BACKGROUND))


def top_genes(scores: np.ndarray, n_genes: int, allowed: np.ndarray) -> list[np.ndarray]:
    """Each group's best ``allowed`` genes, best first. Fewer, where too few score above 0."""

    def best(row: np.ndarray) -> np.ndarray:
        genes = np.flatnonzero(allowed & (row > 0))
        if 0 < n_genes < len(genes):
            genes = genes[row[genes] >= np.partition(row[genes], -n_genes)[-n_genes]]
        return genes[np.argsort(-row[genes], kind="stable")[:n_genes]]

    return [best(row) for row in scores]
