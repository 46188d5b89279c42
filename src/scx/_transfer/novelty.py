"""How unlike the reference a cell is, on the scale of the reference's own cells.

There are two measures. The distance sees a cell that falls between the types, and hardly moves with
the protocol. The surprise sees genes that no type expresses, which the classifier is blind to.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from .._graph.neighbors import NeighborIndex
from .._sparse import one_hot
from .recipe import TransferRecipe

# An example that the classifier takes for another type says little about where its own type lies.
_WEIGHT_IF_MISTAKEN = 0.05
# Whatever is estimated for a group of cells is pulled towards the whole by this many cells.
_PRIOR_CELLS = 10
# More so for a type's usual novelty, or a small, mixed type would be a refuge for new ones.
_CELLS_FOR_OFFSET = 30
# In deviations: the most that surprise adds, and how far a cell must stand out to count alone.
_MOST_FOR_SURPRISE, _ALONE = 5, 4
_CELLS_PER_NEIGHBOR = 25
# An atlas is dealt into parts of at most this size, which keeps the time linear.
_POOLED_AT_ONCE = 100_000


@dataclass(frozen=True)
class Territories:
    """Where each type lies among the classifier's scores."""

    centres: np.ndarray
    average: np.ndarray
    #: Makes the spread within a type the same in every direction.
    whitening: np.ndarray
    #: The median squared distance of an example from its type's centre.
    typical: float

    @classmethod
    def fit(
        cls,
        scores: np.ndarray,
        types: np.ndarray,
        best: np.ndarray,
        weights: np.ndarray,
        covariance: np.ndarray,
    ) -> tuple[Territories, np.ndarray]:
        """Also the examples' scores, as far from their centres as if they had not drawn those."""
        n_types, trust = scores.shape[1], np.where(best == types, 1, _WEIGHT_IF_MISTAKEN)
        totals = np.maximum(np.bincount(types, trust, n_types), 1e-9)
        centres = one_hot(types, n_types).T @ (scores * trust[:, None]) / totals[:, None]
        stretch = np.minimum(totals[types] / np.maximum(totals[types] - trust, 1e-3), 2)
        errors = (scores - centres[types]) * stretch[:, None]
        # Large types count for more, but not in proportion.
        shares = trust * weights / np.sqrt(np.bincount(types, weights))[types]
        spread = (errors * shares[:, None]).T @ errors / shares.sum()
        spread += 0.05 * covariance * (np.trace(spread) + 1e-9) / (np.trace(covariance) + 1e-12)
        variances, axes = np.linalg.eigh(spread)
        # The scores of n types span n - 1 dimensions.
        kept = (variances > 1e-4 * variances[-1]) & (np.arange(n_types) > 0)
        whitening = axes[:, kept] / np.sqrt(variances[kept])
        typical = float(np.median(((errors @ whitening) ** 2).sum(axis=1))) + 1e-9
        territories = cls(centres, np.average(scores, 0, weights), whitening, typical)
        return territories, np.where((best == types)[:, None], centres[types] + errors, scores)

    def distances(self, scores: np.ndarray, best: np.ndarray, blandness: float) -> np.ndarray:
        own, average = (self._squared(scores - at) for at in (self.centres[best], self.average))
        return np.log1p(own) - blandness * np.log1p(average)

    def shifts(
        self, scores: np.ndarray, best: np.ndarray, batches: np.ndarray, n_batches: int
    ) -> np.ndarray:
        """Each batch's mean offset from its types, going by the cells that look familiar."""
        errors, members = scores - self.centres[best], one_hot(batches, n_batches).T
        shifts = np.zeros((n_batches, scores.shape[1]))
        for _ in range(4):
            familiar = (1 + self._squared(errors - shifts[batches]) / self.typical) ** -3
            sums = members @ (errors * familiar[:, None])
            shifts = sums / (members @ familiar + _PRIOR_CELLS / 2)[:, None]
        return shifts

    def _squared(self, offsets: np.ndarray) -> np.ndarray:
        return ((offsets @ self.whitening) ** 2).sum(axis=1)


@dataclass(frozen=True)
class Yardstick:
    """Puts a measure in deviations from what the reference has, for that type and depth."""

    slope: float
    offsets: np.ndarray
    deviation: float
    depths: tuple[float, float]

    @classmethod
    def fit(
        cls, measure: np.ndarray, best: np.ndarray, depth: np.ndarray, n_types: int
    ) -> Yardstick:
        counts = np.bincount(best, minlength=n_types)
        within = depth - (np.bincount(best, depth, n_types) / np.maximum(counts, 1))[best]
        slope = float(within @ measure / (within @ within + 1e-6))
        rest = measure - slope * depth
        excess = np.bincount(best, rest - rest.mean(), n_types) / (counts + _CELLS_FOR_OFFSET)
        offsets = rest.mean() + excess
        deviation = max(float((rest - offsets[best]).std()), 0.1)
        return cls(slope, offsets, deviation, (depth.min(), depth.max()))

    def __call__(self, measure: np.ndarray, best: np.ndarray, depth: np.ndarray) -> np.ndarray:
        expected = self.offsets[best] + self.slope * np.clip(depth, *self.depths)
        return (measure - expected) / self.deviation


def allowance(
    measure: np.ndarray,
    own: np.ndarray,
    groups: np.ndarray,
    quantile: float,
    fallback: np.ndarray | float = 0.0,
) -> np.ndarray:
    """For each cell, how far the most familiar of its group lie above the reference's ``own``.

    That much is put down to the batch. Small groups get the ``fallback``.
    """
    grouped = pd.Series(measure).groupby(groups)
    excess = grouped.transform("quantile", quantile).to_numpy() - np.quantile(own, quantile)
    others = grouped.transform("size").to_numpy() - 1
    return (others * np.maximum(excess, 0) + _PRIOR_CELLS * fallback) / (others + _PRIOR_CELLS)


def pooling_neighbors(n_cells: int, recipe: TransferRecipe) -> int:
    """Among few cells, most of the nearest would be of other types."""
    count = min(recipe.n_neighbors, n_cells // _CELLS_PER_NEIGHBOR)
    return count if count > 2 else 0


def novelty(
    distance: np.ndarray,
    surprise: np.ndarray,
    points: np.ndarray,
    n_neighbors: int,
    recipe: TransferRecipe,
) -> np.ndarray:
    """Join the two measures, and pool them among neighbours in ``points``."""

    def joined(distance: np.ndarray, surprise: np.ndarray, onset: float) -> np.ndarray:
        # A protocol can make every cell surprising. With a ceiling, the distance still ranks them.
        return distance + _MOST_FOR_SURPRISE * expit(2 * (surprise - onset))

    alone = joined(distance, surprise, recipe.lone_onset)
    if not n_neighbors:
        return alone
    own = np.column_stack([distance, surprise])
    around, n_parts = np.empty_like(own), -(-len(own) // _POOLED_AT_ONCE)
    for part in (slice(first, None, n_parts) for first in range(n_parts)):
        index = NeighborIndex.build(points[part], most_probes=4, exact_up_to=8000)
        around[part] = index.among_own(n_neighbors)[0].edges() @ own[part] / n_neighbors
    distance, surprise = (recipe.own_weight * own + (1 - recipe.own_weight) * around).T
    return np.maximum(joined(distance, surprise, recipe.surprise_onset), alone - _ALONE)
