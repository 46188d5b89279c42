"""How specific each gene is to each group of cells."""

from __future__ import annotations

from typing import Literal

import numpy as np
from numba import njit

from .summaries import GroupSummary

RankBy = Literal["specificity", "bits"]
#: Added to both means, so that a few stray counts against none are no large ratio.
BACKGROUND = 0.03


def specificity(summary: GroupSummary, against: int | None = None) -> np.ndarray:
    """Groups by genes: high for a gene that a group has and the others, or ``against``, lack.

    A gene that is not raised in the group scores 0 or less.
    """
    inside = summary.logged / summary.sizes[:, None]
    if against is not None or len(inside) == 1:
        return contrast(inside, inside[against or 0])
    # By cells, one large type would be all of the rest. By groups, a handful of cells would count
    # as much as that type.
    weights = np.sqrt(summary.sizes)[:, None]
    weighted = weights * inside
    return contrast(inside, (weighted.sum(axis=0) - weighted) / (weights.sum() - weights))


def contrast(inside: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """Of two means of log-normalised values: their difference, times their log ratio squared.

    The difference favours genes that many of the cells have. The ratio is near 1 for a gene that
    all cells have, such as a ribosomal one, even where the difference is large.
    """
    return (inside - outside) * np.log((inside + BACKGROUND) / (outside + BACKGROUND)) ** 2


def top_genes(scores: np.ndarray, n_genes: int, allowed: np.ndarray) -> list[np.ndarray]:
    """Each group's best ``allowed`` genes, best first. Fewer, where too few score above 0."""
    return [_best(row, n_genes, allowed) for row in scores]


@njit(cache=True, nogil=True)
def _best(scores: np.ndarray, n_genes: int, allowed: np.ndarray) -> np.ndarray:
    """Of equal scores, the first gene. Once a few are kept, most others fall under the bar."""
    kept, count, bar = np.empty(min(4 * n_genes, len(scores)) + 1, np.int64), 0, 0.0
    for gene in range(len(scores) if n_genes else 0):
        if scores[gene] > bar and allowed[gene]:
            kept[count], count = gene, count + 1
            if count == len(kept):
                kept[:], count = kept[np.argsort(-scores[kept], kind="mergesort")], n_genes
                bar = scores[kept[count - 1]]
    return kept[np.argsort(-scores[kept[:count]], kind="mergesort")[:n_genes]]
