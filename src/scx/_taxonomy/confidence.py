"""How sure a label is, on one scale for both methods."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from .._graph.neighbors import unit_rows
from .._sparse import normalize_rows, one_hot, product, with_values
from .._threads import blocks

_WALK_STEPS = 8
_CLUSTERS_AT_ONCE = 32


def label_confidence(
    graph: sparse.csr_matrix, components: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """A score strictly between 0 and 1. It ranks cells; it is not a calibrated probability.

    It joins the chance that a random walk from the cell ends in its cluster with how much nearer
    the cell is to that cluster's centre than to the next.
    """
    members, directions = one_hot(labels), unit_rows(components)
    walk, centres = (
        normalize_rows(with_values(graph, np.ones(graph.nnz))),
        unit_rows(members.T @ directions),
    )
    staying, own, rival = np.zeros((3, len(labels)), np.float32) - 1
    for part in blocks(len(centres), _CLUSTERS_AT_ONCE):
        ends = members[:, part].toarray()
        inside, cosines = ends > 0, directions @ centres[part].T
        for _ in range(_WALK_STEPS):
            ends = product(walk, ends)
        cells = inside.any(axis=1)
        staying[cells], own[cells] = ends[inside], cosines[inside]
        rival = np.maximum(rival, np.where(inside, -1, cosines).max(axis=1))
    lead = np.maximum((own - rival) / (1.001 - rival), -2)
    return expit(logit(0.002 + 0.996 * staying) / 3 + 2 * lead - 1)
