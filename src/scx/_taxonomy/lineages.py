"""Above the types, the tree follows the likeness of their genes, not the gaps between them."""

from __future__ import annotations

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from .._graph.neighbors import unit_rows
from .._sparse import one_hot
from .groups import VALUES, GroupSums

#: Types form one lineage while their profiles are positively correlated.
LINEAGE_DISTANCE = 1.0


def profile_distances(leaves: GroupSums, types: np.ndarray) -> np.ndarray:
    """Leaves by leaves: 1 less the correlation of their types' centred log profiles.

    It is averaged over the two lineages that join them, with each type counted once.
    """
    if types.max() == 0:
        return np.zeros((len(types),) * 2)
    members = one_hot(types).T
    profiles = np.log1p(members @ leaves.genes[:, VALUES] / (members @ leaves.sizes)[:, None])
    profiles -= profiles.mean(axis=0)
    profiles = unit_rows(profiles - profiles.mean(axis=1, keepdims=True))
    linkage = hierarchy.average(np.maximum(squareform(1 - profiles @ profiles.T, checks=False), 0))
    return squareform(hierarchy.cophenet(linkage))[np.ix_(types, types)]
