"""Per-gene moments, and the choice and weighting of informative genes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import njit
from scipy import sparse

from .matrix import Expression, linear

_TINY = 1e-12


@dataclass(frozen=True)
class GeneMoments:
    """Of log-normalised and of linear values."""

    cells: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    linear_mean: np.ndarray
    linear_variance: np.ndarray


@dataclass(frozen=True)
class GeneSet:
    """The ``size`` best genes by ``score``, each divided by its deviation to a ``power``."""

    score: Literal["excess", "ratio", "dispersion"]
    size: int
    power: float


def gene_moments(expression: Expression) -> GeneMoments:
    def add(chunk: sparse.csr_matrix, sums: np.ndarray) -> None:
        _add_powers(chunk.indices, chunk.data, linear(chunk).data, sums)

    total = expression.sum(add, (expression.n_genes, 5))
    mean = total[:, [1, 3]] / expression.n_cells
    variance = np.maximum(total[:, [2, 4]] / expression.n_cells - mean**2, _TINY)
    return GeneMoments(total[:, 0], mean[:, 0], variance[:, 0], mean[:, 1], variance[:, 1])


def weigh_genes(
    moments: GeneMoments, candidates: np.ndarray, gene_sets: tuple[GeneSet, ...]
) -> np.ndarray:
    """A weight per gene, zero outside the sets. Each set adds the same total variance."""
    squared = np.zeros(len(moments.mean))
    for gene_set in gene_sets:
        scores = _score(moments, candidates, gene_set.score)
        chosen = candidates[np.argsort(-scores, kind="stable")[: gene_set.size]]
        squared[chosen] += _squared_weights(moments.variance[chosen], gene_set.power)
    return np.sqrt(squared / len(gene_sets))


def even_weights(variance: np.ndarray) -> np.ndarray:
    """Weights that give each gene about the same variance."""
    return np.sqrt(_squared_weights(variance, 1))


def _squared_weights(variance: np.ndarray, power: float) -> np.ndarray:
    # The floor keeps genes seen in a handful of cells from drawing a component each.
    weights = (variance + 0.1 * np.median(variance)) ** -power
    return weights / (weights * variance).sum()


def _score(moments: GeneMoments, genes: np.ndarray, score: str) -> np.ndarray:
    if score == "dispersion":
        return _standardised_dispersion(moments.linear_mean[genes], moments.linear_variance[genes])
    variance = moments.variance[genes]
    trend = np.exp(running_median(np.log(moments.mean[genes]), np.log(variance)))
    return variance - trend if score == "excess" else variance / trend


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
