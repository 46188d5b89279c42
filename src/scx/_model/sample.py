"""The cells that a model keeps, to find the neighbours of other cells among."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._graph.neighbors import NeighborIndex, Neighbors

_PLACING_NEIGHBORS = 15
_SAME_CELL = 1 - 1e-5


@dataclass(frozen=True)
class SampleIndex:
    """Links a cell from outside the sample to its nearest inside."""

    index: NeighborIndex

    @classmethod
    def of(cls, components: np.ndarray) -> SampleIndex:
        # A million cells may each be looked up, so all but small samples are cut into lists.
        return cls(NeighborIndex.build(components, most_probes=12, exact_up_to=8000))

    def nearest(self, points: np.ndarray) -> Neighbors:
        return self.index.search(points, _PLACING_NEIGHBORS)

    def nearest_others(self, points: np.ndarray, count: int) -> Neighbors:
        """Without the cell itself, or its copy, where the sample holds it."""
        near = self.index.search(points, count + 1)
        if (count := near.indices.shape[1] - 1) == 0:
            return near
        return near.pick(np.arange(count) + (near.similarities[:, :1] > _SAME_CELL))


@dataclass(frozen=True)
class FitSample:
    components: np.ndarray
    #: What batch correction or an outside embedding added to the projection.
    offsets: np.ndarray | None
    #: The number of chosen genes that each cell detects.
    detected: np.ndarray
    leaves: np.ndarray
    #: The partition that the method started from, unless that was random.
    start: np.ndarray | None

    def __len__(self) -> int:
        return len(self.leaves)

    @property
    def uncorrected(self) -> np.ndarray:
        """New cells have no correction, so they are compared with these."""
        return self.components - (0 if self.offsets is None else self.offsets)

    def find(self, point: np.ndarray, leaf: int) -> int | None:
        """The place of a fitted cell in the sample. Its name may have changed, but not these."""
        found = np.flatnonzero((self.leaves == leaf) & (self.components == point).all(axis=1))
        return int(found[0]) if len(found) else None
