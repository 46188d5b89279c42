"""Whether a matching joins the same populations, and not merely the nearest.

Any one population can be slid onto any other, so a single match shows nothing. Evidence comes from
pairs of distinct populations: they must differ in the batch as their counterparts do in the
reference, and both must have moved the same way.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

from .matching import Matching
from .patches import squared_distances

# Squared distances in units of the noise, for populations to be distinct, and to have a gap.
_DISTINCT, _GAP = 4.5, 3
_LEAST_AGREEMENT, _LEAST_COVERAGE = 0.08, 0.3
#: Batches mix across a smaller squared shift, and its estimate is mostly noise.
_LEAST_SHIFT = 0.06


@dataclass(frozen=True)
class Evidence:
    #: The share of the batch's pairs of populations that are distinct and both matched.
    breadth: float
    #: The share of their squared offsets that two such populations have in common.
    agreement: float
    #: How far their difference turns between batch and reference, over what a batch effect may do.
    distortion: float
    #: Their mean squared offset, in units of the noise.
    distance: float
    #: The share of the reference's populations that have a counterpart in the batch.
    coverage: float

    @classmethod
    def of(cls, matching: Matching) -> Evidence:
        batch, reference, offsets = matching.batch, matching.reference, matching.offsets
        ours, theirs = (
            batch.spacing,
            squared_distances(matching.counterparts, matching.counterparts),
        )
        # In a reference of one lineage, its subtypes are as distinct as populations get.
        typical = np.average(reference.spacing, weights=np.outer(*[reference.weights] * 2))
        distinct = min(_DISTINCT * matching.noise, typical / 2) + 1e-12
        pairs = np.clip(1.5 * np.minimum(ours, theirs) / distinct - 1, 0, 1)
        pairs *= np.outer(matching.weights, matching.weights)
        if (share := pairs.sum()) < 1e-6:
            return cls(0, 0, np.inf, np.inf, 0)
        pairs /= share

        products = offsets @ offsets.T
        lengths = np.maximum(np.diag(products) - batch.noise / batch.sizes, 0)
        distance = pairs.sum(axis=1) @ lengths + 1e-12
        agreement = float(np.clip((pairs * products).sum() / distance, 0, 1))

        cosine = (pairs * _cosines(matching)).sum()
        # Depth and the cell cycle stretch all types along the same axes, so the ends of a gradient
        # must match more closely than populations with a gap between them.
        gaps = squareform(cophenet(linkage(squareform(ours, checks=False)))) > _GAP * matching.noise
        tolerance = 0.06 + agreement * (0.06 + 0.14 * (pairs * gaps).sum())

        matched = matching.mutuality @ batch.weights / batch.weights[matching.allowed].sum()
        nearest = squared_distances(reference.centres, matching.counterparts)
        met = (np.exp(-nearest / matching.noise) * matching.mutuality).max(axis=1)
        # A batch need not resemble more of a reference for its having grown.
        one_batch = reference.weights[: len(reference) - reference.n_added].sum()
        return cls(
            breadth=share * matched,
            agreement=agreement,
            distortion=max(1 - cosine, 0) / tolerance,
            distance=distance / matching.noise,
            coverage=met @ reference.weights / one_batch,
        )

    @property
    def shares_populations(self) -> bool:
        """The looser the fit, the more populations must show it."""
        return self.distortion <= 1 and self.breadth >= 0.25 + 0.3 * self.distortion

    @property
    def has_common_shift(self) -> bool:
        # Far enough away, a rich reference has some corner that looks like any small batch.
        covered = self.coverage >= _LEAST_COVERAGE * min(self.distance, 1)
        common = self.agreement >= max(_LEAST_AGREEMENT, _LEAST_SHIFT / (self.distance + 1e-12))
        return self.shares_populations and covered and common


def _cosines(matching: Matching) -> np.ndarray:
    """For each pair of patches, between their difference and that of their counterparts."""
    batch = matching.batch
    # Two batches are never cut into the same patches. A little averaging makes up for that.
    near = np.exp(-4 * batch.spacing / matching.noise) * matching.mutuality * batch.sizes + 1e-20
    near /= near.sum(axis=1, keepdims=True)
    ours, theirs = near @ batch.centres, near @ matching.counterparts
    products = ours @ theirs.T
    products = np.diag(products)[:, None] + np.diag(products) - products - products.T
    lengths = squared_distances(ours, ours) * squared_distances(theirs, theirs)
    return products / np.sqrt(lengths + 1e-12)
