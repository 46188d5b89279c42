"""The sampled cells as the tree sees them, and the sums of groups of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from .._embedding.cells import EmbeddedCells
from .._expression.matrix import linear
from .._graph.communities import contract
from .._graph.neighbors import unit_rows
from .._sparse import dense_group_sums, rows_by_group
from .._threads import thread_map

#: The rows of ``GroupSums.genes``: cells that detect a gene, its values, and their squares.
DETECTED, VALUES, SQUARES = range(3)

#: Each group's profile is pulled towards the dataset's by this many cells.
PRIOR_CELLS = 2.0


def mean_profiles(sums: np.ndarray, sizes: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """Groups by ``DETECTED`` and ``VALUES`` by genes."""
    prior = (PRIOR_CELLS * overall[:SQUARES]).astype(np.float32)
    return (sums[:, :SQUARES] + prior) / (sizes + PRIOR_CELLS).astype(np.float32)[:, None, None]


class GroupSums(NamedTuple):
    sizes: np.ndarray
    #: Groups by the three rows above by genes.
    genes: np.ndarray
    directions: np.ndarray
    #: Groups by groups: the weight of the edges between them.
    links: np.ndarray


@dataclass(frozen=True)
class SampledCells:
    #: Normalised but not logged, so that a group's mean does not depend on its cells' depth.
    linear: sparse.csr_matrix
    directions: np.ndarray
    affinities: sparse.csr_matrix

    @classmethod
    def of(cls, cells: EmbeddedCells) -> SampledCells:
        return cls(
            linear(cells.sample_logged),
            unit_rows(cells.components[cells.sample]),
            cells.affinities,
        )

    def sums(self, groups: np.ndarray) -> GroupSums:
        arrays = self.linear.indptr, self.linear.indices, self.linear.data
        genes = np.zeros((groups.max() + 1, 3, self.linear.shape[1]), np.float32)
        list(
            thread_map(lambda rows: _sum_genes(*arrays, groups, rows, genes), rows_by_group(groups))
        )
        return GroupSums(
            np.bincount(groups).astype(float),
            genes,
            dense_group_sums(self.directions, groups),
            contract(self.affinities, groups).toarray().astype(float),
        )


@njit(cache=True, nogil=True)
def _sum_genes(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    groups: np.ndarray,
    order: np.ndarray,
    sums: np.ndarray,
) -> None:
    # One group at a time, with a gene's sums side by side, so that they stay in the cache.
    running = np.zeros((sums.shape[2], 3), np.float32)
    for place, cell in enumerate(order):
        for entry in range(np.uint32(indptr[cell]), np.uint32(indptr[cell + 1])):
            gene, value = np.uint32(indices[entry]), data[entry]
            running[gene, DETECTED] += np.float32(1)
            running[gene, VALUES] += value
            running[gene, SQUARES] += value * value
        if place + 1 == len(order) or groups[order[place + 1]] != groups[cell]:
            for row in range(3):
                for column in range(len(running)):
                    sums[groups[cell], row, column] = running[column, row]
            running[:] = 0
