"""A merge tree over small groups of cells, the leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from .._graph.communities import relabel
from .strength import WEAKEST

_APART = 1000.0


@dataclass(frozen=True)
class Tree:
    """Merge ``i`` joins two nodes into node ``n_leaves + i``, as in SciPy's linkage."""

    merges: np.ndarray
    strengths: np.ndarray

    @classmethod
    def build(cls, log_strengths: np.ndarray, clusters: np.ndarray | None = None) -> Tree:
        """Average linkage. With each leaf's cluster given, those clusters are one of the levels."""
        if len(log_strengths) == 1:
            return cls(np.empty((0, 2), int), np.empty(0))
        distances = log_strengths - 2 * WEAKEST
        if clusters is not None:
            distances = distances + _APART * (clusters[:, None] != clusters)
        linkage = hierarchy.linkage(squareform(distances, checks=False), "average")
        return cls(linkage[:, :2].astype(int), np.exp(linkage[:, 2] % _APART + 2 * WEAKEST))

    @property
    def n_leaves(self) -> int:
        return len(self.merges) + 1

    def members(self) -> list[np.ndarray]:
        """The leaves under each node."""
        under = [np.array([leaf]) for leaf in range(self.n_leaves)]
        for left, right in self.merges:
            under.append(np.concatenate([under[left], under[right]]))
        return under

    def cut(self, n_clusters: int, among: np.ndarray | None = None) -> np.ndarray:
        """The cluster of each leaf, or of the leaves ``among``, when they form ``n_clusters``."""
        among = np.arange(self.n_leaves) if among is None else among
        node = among.copy()
        for step, pair in enumerate(self.merges):
            if len(np.unique(node)) <= n_clusters:
                break
            node[(node == pair[0]) | (node == pair[1])] = self.n_leaves + step
        return relabel(node)
