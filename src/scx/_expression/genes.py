"""Per-gene moments, and the choice and weighting of informative genes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import njit
from scipy import sparse

from .matrix import Expression, linear

_TINY = 1e-12
#: Variance beyond the trend of genes with a like mean, or scanpy's normalised dispersion.
GeneScore = Literal["excess", "dispersion"]


@dataclass(frozen=True)
class GeneMoments:
    """Of log-normalised and of linear values."""

    cells: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    linear_mean: np.ndarray
    linear_variance: np.ndarray


def gene_moments(expression: Expression) -> GeneMoments:
    def add(chunk: sparse.csr_matrix, sums: np.ndarray) -> None:
        _add_powers(chunk.indices, chunk.data, linear(chunk).data, sums)

    total = expression.sum(add, (expression.n_genes, 5))
    mean = total[:, [1, 3]] / expression.n_cells
    variance = np.maximum(total[:, [2, 4]] / expression.n_cells - mean**2, _TINY)
    return GeneMoments(total[:, 0], mean[:, 0], variance[:, 0], mean[:, 1], variance[:, 1])


def best_genes(
    moments: GeneMoments, candidates: np.ndarray, score: GeneScore, count: int
) -> np.ndarray:
    """In ascending order."""
    if score == "dispersion":
        mean, variance = moments.linear_mean[candidates], moments.linear_variance[candidates]
        scores = _standardised_dispersion(mean, variance)
    else:
        level, variance = np.log(moments.mean[candidates]), moments.variance[candidates]
        scores = variance - np.exp(running_median(level, np.log(variance)))
    return np.sort(candidates[np.argsort(-scores, kind="stable")[:count]])


def gene_weights(variance: np.ndarray, *, even: bool) -> np.ndarray:
    """Weights that give a total variance of 1, and if ``even`` each gene about as much of it."""
    # The floor keeps genes seen in a handful of cells from drawing a component each.
    squared = 1 / (variance + 0.1 * np.median(variance)) if even else np.ones(len(variance))
    return np.sqrt(squared / (squared * variance).sum())


def running_median(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The trend of ``y`` at each ``x``."""
    groups = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // 20, 1, 30))
    return np.interp(x, *np.transpose([(np.median(x[g]), np.median(y[g])) for g in groups]))


def _standardised_dispersion(mean: np.ndarray, variance: np.ndarray, bins: int = 20) -> np.ndarray:
    """Log variance-to-mean ratio, as a z-score among genes of like mean."""
    dispersion, level = np.log(variance / mean), np.log1p(mean)
    group = np.digitize(level, np.linspace(level.min(), level.max(), bins + 1)[1:-1])
    size = np.maximum(np.bincount(group), 1)
    excess = dispersion - (np.bincount(group, dispersion) / size)[group]
    return excess / (np.sqrt(np.bincount(group, excess**2) / size)[group] + 1e-6)


@njit(cache=True, nogil=True)
def _add_powers(
    indices: np.ndarray, logged: np.ndarray, unlogged: np.ndarray, sums: np.ndarray
) -> None:
    for entry in range(len(indices)):
        gene = np.uint32(indices[entry])
        x, y = np.float64(logged[entry]), np.float64(unlogged[entry])
        sums[gene, 0] += x > 0
        sums[gene, 1] += x
        sums[gene, 2] += x * x
        sums[gene, 3] += y
        sums[gene, 4] += y * y
