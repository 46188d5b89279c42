"""How sure a label is, on one scale for both methods and for every level."""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy import sparse
from scipy.special import expit, logit

from .._graph.neighbors import unit_rows
from .._sparse import one_hot
from .._threads import blocks, thread_map

_WALK_STEPS = 4


def label_confidence(
    graph: sparse.csr_matrix, components: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """A score strictly between 0 and 1. It ranks cells; it is not a calibrated probability.

    It joins the chance that a short random walk from the cell stays in its cluster with how much
    nearer the cell is to that cluster's centre than to the next.
    """
    directions, labels = unit_rows(components), labels.astype(np.int32)
    centres = unit_rows(one_hot(labels).T @ directions)

    def lead_of(rows: slice) -> np.ndarray:
        cosines = directions[rows] @ centres.T
        places = np.arange(len(cosines)), labels[rows]
        own, cosines[places] = cosines[places], -1
        rival = cosines.max(axis=1)
        return np.maximum((own - rival) / (1.001 - rival), -2)

    lead = np.concatenate(list(thread_map(lead_of, blocks(len(labels), 8192))))
    staying = _staying(graph.indptr, graph.indices, labels)
    return expit(logit(0.002 + 0.996 * staying) / 3 + 2 * lead - 1)


@njit(cache=True, nogil=True)
def _staying(indptr: np.ndarray, indices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    chances = np.ones(len(labels), np.float32)
    for _ in range(_WALK_STEPS):
        before = chances.copy()
        for cell in range(len(labels)):
            neighbors, total = indices[indptr[cell] : indptr[cell + 1]], 0.0
            for other in neighbors:
                total += before[np.uint32(other)] * (labels[np.uint32(other)] == labels[cell])
            chances[cell] = total / max(len(neighbors), 1)
    return chances
