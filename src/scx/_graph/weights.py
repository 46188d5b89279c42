"""Ways to weight the edges of a neighbour graph."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from .._sparse import as_csr, with_values
from .._threads import blocks, thread_map
from .neighbors import Neighbors

# sc.tl.umap sets weights under 1/200 to zero in the stored graph itself.
_WEAKEST_EDGE = 0.0051


@dataclass(frozen=True)
class Graph:
    """The two matrices that scanpy expects, and how to describe them."""

    connectivities: sparse.csr_matrix
    distances: sparse.csr_matrix
    n_neighbors: int
    method: str

    @classmethod
    def of(cls, neighbors: Neighbors, *, weighted: bool) -> Graph:
        weigh, method = (fuzzy_graph, "umap") if weighted else (union_graph, "binary")
        return cls(weigh(neighbors), neighbors.distances(), neighbors.indices.shape[1], method)

    def among(self, cells: np.ndarray) -> Graph:
        weights, distances = (m[cells][:, cells] for m in (self.connectivities, self.distances))
        return Graph(as_csr(weights), as_csr(distances), self.n_neighbors, self.method)


def shared_neighbor_graph(edges: sparse.csr_matrix) -> sparse.csr_matrix:
    """Scale each edge by the Jaccard index of its ends' neighbourhoods, and symmetrise."""
    directed = with_values(edges, edges.data * _overlaps(edges.indptr, edges.indices))
    # The order of the edges breaks ties between communities.
    return as_csr((directed + directed.T) * 0.5).sorted_indices()


def union_graph(neighbors: Neighbors) -> sparse.csr_matrix:
    """Undirected, with weights of 1."""
    directed = neighbors.edges()
    return as_csr(directed.maximum(directed.T))


def fuzzy_graph(neighbors: Neighbors) -> sparse.csr_matrix:
    """UMAP's weights, without the many seconds that importing umap takes."""
    parts = [neighbors.similarities[part] for part in blocks(len(neighbors.indices), 4096)]
    directed = neighbors.matrix(np.vstack(list(thread_map(_memberships, parts))))
    directed.sort_indices()
    return as_csr(directed + directed.T - directed.multiply(directed.T))


def _memberships(similarities: np.ndarray) -> np.ndarray:
    # With the cells along the last axis, NumPy's sums over neighbours are vectorised.
    beyond_nearest = np.ascontiguousarray((similarities[:, :1] - similarities).T)
    target = np.log2(len(beyond_nearest) + 1)
    # Newton's method on a convex, falling sum: from zero it rises steadily to the root.
    rate = np.zeros(len(similarities), np.float32)
    for _ in range(8):
        weights = np.exp(-beyond_nearest * rate)
        rate += (weights.sum(axis=0) - target) / ((weights * beyond_nearest).sum(axis=0) + 1e-9)
    return np.maximum(np.exp(-beyond_nearest * rate), _WEAKEST_EDGE).T


def with_self_loops(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    """Each loop weighs as much as the cell's strongest edge."""
    strongest = graph.max(axis=1).toarray().ravel()
    return as_csr(graph + sparse.diags(np.where(strongest > 0, strongest, 1)))


@njit(cache=True, nogil=True)
def _overlaps(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    weights = np.empty(len(indices), np.float32)
    marked = np.full(len(indptr) - 1, -1, np.int32)
    for cell in range(len(marked)):
        own = indices[indptr[cell] : indptr[cell + 1]]
        marked[cell] = cell
        for neighbor in own:
            marked[neighbor] = cell
        for place in range(len(own)):
            theirs = indices[indptr[own[place]] : indptr[own[place] + 1]]
            shared = 1
            for other in theirs:
                shared += marked[other] == cell
            weights[indptr[cell] + place] = shared / (len(own) + len(theirs) + 2 - shared)
    return weights
