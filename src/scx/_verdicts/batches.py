"""Clusters that one batch fills, and those that join very unlike batches."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from .._embedding.sampling import sample_groups

# The odds that a cell is from the batch, over the odds among all cells.
_ODDS = 5
_MOST = 2 / 3
# In each cluster: the batches to compare, the share of it that each needs, and the cells to read.
_COMPARED_BATCHES, _LEAST_SHARE, _CELLS = 4, 0.05, 20


def dominant_batches(counts: np.ndarray) -> np.ndarray:
    """From clusters by batches: the batch that has most of a cluster and far more than its due.

    It is -1 where there is none.
    """
    largest, sizes = counts.argmax(axis=1), np.maximum(counts.sum(axis=1), 1)
    shares, due = counts.max(axis=1) / sizes, counts.sum(axis=0)[largest] / sizes.sum()
    # Wilson's lower bound, at two standard errors: a few cells can share a batch by chance.
    spread = 2 * np.sqrt(shares * (1 - shares) / sizes + 1 / sizes**2)
    least = (shares + 2 / sizes - spread) / (1 + 4 / sizes)
    is_dominant = (shares > _MOST) & (least * (1 - due) > _ODDS * due * (1 - least))
    return np.where(is_dominant, largest, -1)


def cells_to_compare(codes: np.ndarray, batches: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Some cells of each cluster's largest batches, where it has two or more of some size."""
    ranks = np.argsort(np.argsort(-counts, axis=1, kind="stable"), axis=1)
    enough = np.maximum(_LEAST_SHARE * counts.sum(axis=1, keepdims=True), _CELLS // 2)
    is_compared = (ranks < _COMPARED_BATCHES) & (counts >= enough)
    is_compared &= is_compared.sum(axis=1, keepdims=True) > 1
    if not is_compared.any():
        return np.empty(0, int)
    parts = np.where(is_compared, is_compared.cumsum().reshape(counts.shape) - 1, -1)
    return sample_groups(np.where(batches >= 0, parts[codes, batches], -1), _CELLS)


def farthest_batches(points: np.ndarray, batches: np.ndarray) -> tuple[float, int, int]:
    """The greatest distance between two batches' centres, less what noise gives, and which two."""
    parts = {batch: points[batches == batch] for batch in np.unique(batches).tolist()}

    def distance(a: np.ndarray, b: np.ndarray) -> float:
        noise = sum(part.var(axis=0, ddof=1).sum() / len(part) for part in (a, b))
        return float(np.sqrt(max(((a.mean(axis=0) - b.mean(axis=0)) ** 2).sum() - noise, 0)))

    return max((distance(parts[a], parts[b]), a, b) for a, b in combinations(parts, 2))
