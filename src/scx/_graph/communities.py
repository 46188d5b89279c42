"""Modularity communities by local moves and aggregation.

The ensemble needs many small runs on threads, each with its own generator. igraph's
versions hold the GIL and share one global generator, so they cannot serve.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy import sparse

from .._sparse import row_sums


def relabel(labels: np.ndarray) -> np.ndarray:
    """Number the labels that occur from 0, keeping their order."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def contract(graph: sparse.csr_matrix, labels: np.ndarray) -> sparse.csr_matrix:
    """The total weight between each two groups."""
    arrays = _contract(graph.indptr, graph.indices, graph.data, labels.astype(np.int64))
    return sparse.csr_matrix(arrays, shape=(len(arrays[2]) - 1,) * 2)


def find_communities(
    graph: sparse.csr_matrix, resolution: float, rng: np.random.Generator, at_least: int = 1
) -> np.ndarray:
    """Communities at ``resolution``, raised as far as it takes to get ``at_least`` of them."""
    while True:
        labels = _improve(graph, np.arange(graph.shape[0]), resolution, rng)
        while True:
            count = labels.max() + 1
            merged = _improve(contract(graph, labels), np.arange(count), resolution, rng)
            if merged.max() + 1 == count:
                break
            labels = _improve(graph, merged[labels], resolution, rng)
        if count >= min(at_least, len(labels)):
            return labels
        resolution *= max(1.4, at_least / count)


def _improve(
    graph: sparse.csr_matrix, labels: np.ndarray, resolution: float, rng: np.random.Generator
) -> np.ndarray:
    degrees = row_sums(graph)
    penalty = resolution / max(degrees.sum(), 1e-12)
    queue = rng.permutation(len(labels))
    _move_nodes(graph.indptr, graph.indices, graph.data, degrees, penalty, queue, labels)
    return relabel(labels)


@njit(cache=True, nogil=True)
def _move_nodes(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    degrees: np.ndarray,
    penalty: float,
    queue: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Move nodes until none gains. A move puts the node's neighbours back in the ring ``queue``."""
    n = len(labels)
    volumes, pull = np.zeros(n), np.zeros(n)
    touched, queued = np.empty(n + 1, np.int64), np.ones(n, np.bool_)
    for node in range(n):
        volumes[labels[node]] += degrees[node]
    head, waiting = 0, n
    while waiting:
        node = queue[head]
        head, waiting, queued[node] = (head + 1) % n, waiting - 1, False
        n_touched = 0
        for edge in range(indptr[node], indptr[node + 1]):
            if indices[edge] != node and weights[edge] > 0:
                community = labels[indices[edge]]
                touched[n_touched] = community
                n_touched += pull[community] == 0
                pull[community] += weights[edge]
        own = labels[node]
        volumes[own] -= degrees[node]
        best, best_gain = own, pull[own] - penalty * degrees[node] * volumes[own]
        for community in touched[:n_touched]:
            gain = pull[community] - penalty * degrees[node] * volumes[community]
            if gain > best_gain + 1e-6 * degrees[node]:
                best, best_gain = community, gain
            pull[community] = 0
        volumes[best] += degrees[node]
        if best != own:
            labels[node] = best
            for other in indices[indptr[node] : indptr[node + 1]]:
                if not queued[other] and labels[other] != best:
                    queue[(head + waiting) % n], queued[other] = other, True
                    waiting += 1


@njit(cache=True, nogil=True)
def _contract(
    indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """SciPy's two products take five times as long, and hold the GIL."""
    count, order = labels.max() + 1, np.argsort(labels, kind="mergesort")
    sums, columns = np.zeros(len(indices), np.float32), np.empty(len(indices), np.int32)
    ends, place_of = np.zeros(count + 1, np.int32), np.full(count, -1)
    filled = start = 0
    for rank, node in enumerate(order):
        if rank and labels[node] != labels[order[rank - 1]]:
            start = filled
        for edge in range(np.uint32(indptr[node]), np.uint32(indptr[node + 1])):
            other = labels[np.uint32(indices[edge])]
            if place_of[other] < start:
                place_of[other], columns[filled] = filled, other
                filled += 1
            sums[place_of[other]] += weights[edge]
        ends[labels[node] + 1] = filled
    return sums[:filled], columns[:filled], ends
