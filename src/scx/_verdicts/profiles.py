"""Clusters' mean profiles, and how well a mixture of some explains another."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .sums import ClusterSums

#: A cluster with fewer genes of its own than this has none to speak of.
FEW_GENES = 3
#: Fewer cells than this look like any others, whatever they are.
FEW_CELLS = 10
# A gene is raised if this share of the cells detect it, at this many times the level expected.
_DETECTED_SHARE, _FOLD = 0.2, 3
_STANDARD_ERRORS = 3
_SMALLER = 3
# Genes that no cluster detects in this share of its cells are left out.
_COMMON_SHARE = 0.05
# In normalised counts. Fainter genes weigh less, as their means are mostly noise.
_FAINT = 0.5


@dataclass(frozen=True)
class Profiles:
    """Clusters by ``genes``. Means are not logged, so that mixtures of cells add up."""

    genes: np.ndarray
    sizes: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    detected: np.ndarray

    @classmethod
    def of(cls, sums: ClusterSums, ignored: np.ndarray) -> Profiles:
        """All have one total without the ``ignored`` genes, which would dilute the others."""
        sizes = sums.sizes[:, None]
        is_common = sums.detected >= np.maximum(_COMMON_SHARE * sizes, 2)
        genes = np.flatnonzero(is_common.any(axis=0) & ~ignored)
        means, squares, detected = (
            part.take(genes, axis=1) / sizes for part in (sums.values, sums.squares, sums.detected)
        )
        variances = np.maximum(squares - means**2, 0)
        # One cell shows no spread, and its values are about as unsure as they are large.
        errors = np.where(sizes > 1, np.sqrt(variances / np.maximum(sizes - 1, 1)), means)
        totals = means.sum(axis=1, keepdims=True)
        scale = totals.mean() / np.maximum(totals, 1e-9)
        return cls(genes, sums.sizes, means * scale, errors * scale, detected)

    @cached_property
    def products(self) -> np.ndarray:
        """Of each two profiles, with each gene relative to its peak."""
        scaled = self.means / (self._peaks + _FAINT)
        return scaled @ scaled.T

    @cached_property
    def noise(self) -> np.ndarray:
        """What sampling adds to each profile's product with itself."""
        return ((self.errors / (self._peaks + _FAINT)) ** 2).sum(axis=1)

    def are_comparable(self, cluster: int) -> np.ndarray:
        """Which clusters are large enough to account for this one."""
        return _SMALLER * self.sizes >= self.sizes[cluster]

    def unexplained(self, cluster: int, weights: np.ndarray) -> float:
        """The squared distance from a mixture of the clusters, less what noise gives."""
        weights = weights - (np.arange(len(weights)) == cluster)
        return float(weights @ self.products @ weights - weights**2 @ self.noise)

    def raised(self, cluster: int, expected: np.ndarray) -> np.ndarray:
        """Which genes are surely several times as high as ``expected``."""
        least = self.means[cluster] - _STANDARD_ERRORS * self.errors[cluster]
        return (least > _FOLD * expected) & (self.detected[cluster] > _DETECTED_SHARE)

    def n_own_genes(self, cluster: int, weights: np.ndarray) -> int:
        """Raised over a mixture, and not just a trace of some cluster outside that mixture."""
        near_peak = 2 * self.means[cluster] > self._peaks
        return int((self.raised(cluster, weights @ self.means) & near_peak).sum())

    @cached_property
    def _peaks(self) -> np.ndarray:
        return self.means.max(axis=0)
