"""What a model keeps of its reference cells, and whether a new cell is like any of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ._embedding.space import Space
from ._graph.neighbors import NeighborIndex, Neighbors

PLACING_NEIGHBORS = 15
_CALIBRATING_CELLS = 4000


def index_reference(components: np.ndarray) -> NeighborIndex:
    """A million cells may each be looked up, so all but small references are cut into lists."""
    return NeighborIndex.build(components, most_probes=12, exact_up_to=8000)


def describe_reference(space: Space) -> dict[str, np.ndarray | None]:
    components = space.components[space.reference]
    return {
        "components": components,
        "offsets": None if space.offsets is None else space.offsets[space.reference],
        "detected": np.diff(space.values.indptr),
    }


def uncorrected(reference: dict[str, Any]) -> np.ndarray:
    """New cells cannot be batch-corrected one at a time, so they are compared before correction."""
    offsets = reference["offsets"]
    return reference["components"] - (0 if offsets is None else offsets)


def are_strange(
    neighbors: Neighbors,
    detected: np.ndarray,
    reference: dict[str, Any],
    index: NeighborIndex,
    rate: float,
) -> np.ndarray:
    """Which cells are further out than all but ``rate`` of the reference's, at their depth."""
    if rate == 0:
        return np.zeros(len(detected), bool)
    anchors = uncorrected(reference)
    sample = slice(None, None, -(-len(anchors) // _CALIBRATING_CELLS))
    k = min(neighbors.indices.shape[1], len(anchors) - 1)
    among_own = index.search(anchors[sample], k + 1).similarities[:, 1:].mean(axis=1)
    depth = np.log1p(reference["detected"][sample])
    centred = depth - depth.mean()
    slope = centred @ among_own / (centred @ centred + 1e-6)
    bar = np.quantile(among_own - slope * depth, rate)
    new_depth = np.clip(np.log1p(detected), depth.min(), depth.max())
    return neighbors.similarities[:, :k].mean(axis=1) - slope * new_depth < bar
