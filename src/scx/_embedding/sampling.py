"""A sample of an atlas that holds its rare types, and the genes that mark them."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._expression.components import distances_from, fit_projection
from .._expression.genes import GeneMoments, running_median
from .._expression.matrix import Expression
from .._products import product
from .._sparse import as_csr, column_moments, select_columns
from .recipe import EmbeddingRecipe

_UNUSUAL_SHARE = 0.1
_RARE_GENES = 200
# Added to each variance, or single counts of the faintest genes would drown real markers.
_VARIANCE_FLOOR = 0.1


def sample_cells(
    expression: Expression,
    moments: GeneMoments,
    candidates: np.ndarray,
    genes: np.ndarray,
    recipe: EmbeddingRecipe,
) -> tuple[np.ndarray, np.ndarray]:
    """A uniform sample topped up with unusual cells, and ``genes`` with those cells' own added.

    A type of one cell in thousands leaves no trace in its markers' variance, so they are seldom
    among ``genes``. Its cells show instead by what the components leave unexplained in all genes.
    """
    size, priority = recipe.sample_size, np.random.default_rng(0).random(expression.n_cells)
    scale = np.zeros(expression.n_genes)
    scale[candidates] = 1 / np.sqrt(moments.variance[candidates] + _VARIANCE_FLOOR)
    mean = moments.mean.astype(np.float32)
    ordinary = expression.of_cells(_first(priority, size // 2)).of_genes(genes).load()
    projection = fit_projection(ordinary, scale[genes], recipe.n_components)

    def unexplained(chunk: sparse.csr_matrix) -> np.ndarray:
        explained = (projection(select_columns(chunk, genes)) ** 2).sum(axis=1)
        return distances_from(chunk, mean, scale) - explained

    excess = _for_depth(np.concatenate(list(expression.map(unexplained))), expression.detected)
    beyond = recipe.unsampled_share(expression.n_cells)
    unusual = _first(-excess, 1 + int(_UNUSUAL_SHARE * size * beyond))
    priority[unusual] = -1

    others = np.setdiff1d(candidates, genes)
    rise = column_moments(expression.of_cells(unusual).load())[0] - mean
    rise = rise[others] / np.sqrt(moments.variance[others])
    marking = others[_first(-rise, int(_RARE_GENES * beyond))]
    return _first(priority, size), np.union1d(genes, marking)


def without_copies(
    sample: np.ndarray, logged: sparse.csr_matrix
) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Each distinct cell once. Copies of one cell would pass for a tight little population."""
    probe = np.random.default_rng(0).standard_normal((logged.shape[1], 2))
    first = np.sort(np.unique(product(logged, probe).view(np.int64), return_index=True)[1])
    if len(first) in (1, len(sample)):
        return sample, logged
    return sample[first], as_csr(logged[first])


def sample_groups(groups: np.ndarray, limit: int | None) -> np.ndarray:
    """Up to ``limit`` cells of each group, in order. Cells in group -1 are left out."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    return np.sort(
        np.concatenate([shuffled[groups[shuffled] == g][:limit] for g in range(groups.max() + 1)])
    )


def balanced_sample(groups: np.ndarray, size: int) -> np.ndarray:
    """About ``size`` cells at most, in order: small groups whole, and as many of each large one."""
    sizes = np.sort(np.bincount(groups))
    below = np.cumsum(sizes) - sizes
    limits = (size - below) // np.arange(len(sizes), 0, -1)
    return sample_groups(
        groups, max(int(limits[np.argmax(limits < sizes)]), 3) if len(groups) > size else None
    )


def _first(keys: np.ndarray, count: int) -> np.ndarray:
    """The places of the lowest keys, in ascending order."""
    return np.sort(np.argsort(keys)[:count])


def _for_depth(distances: np.ndarray, detected: np.ndarray) -> np.ndarray:
    """Shallow cells are far out by noise alone, so score each among cells of like depth."""
    excess = distances - running_median(detected, distances)
    return excess / (running_median(detected, np.abs(excess)) + 1e-6)
