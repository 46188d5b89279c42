"""A merge tree over small groups of cells, the leaves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from .._graph.communities import relabel


@dataclass(frozen=True)
class Tree:
    """Merge ``i`` joins two nodes into node ``n_leaves + i``, as in SciPy's linkage.

    Read from the top, a merge is a split. Arrays "by split" are in the order of the merges.
    """

    merges: np.ndarray

    @classmethod
    def link(cls, distances: np.ndarray, *levels: np.ndarray) -> Tree:
        """Average linkage that keeps the groups of ``levels``, which are nested, whole."""
        if len(distances) == 1:
            return cls(np.empty((0, 2), int))
        apart = sum((groups[:, None] != groups for groups in levels), np.zeros(distances.shape))
        distances = distances - distances.min() + apart * (np.ptp(distances) + 1)
        return cls(hierarchy.average(squareform(distances, checks=False))[:, :2].astype(int))

    @property
    def n_leaves(self) -> int:
        return len(self.merges) + 1

    def members(self) -> list[np.ndarray]:
        """The leaves under each node."""
        under = [np.array([leaf]) for leaf in range(self.n_leaves)]
        for left, right in self.merges:
            under.append(np.concatenate([under[left], under[right]]))
        return under

    def sides(self) -> np.ndarray:
        """Two sides by splits by leaves: whether the leaf is on that side."""
        return self.totals(np.eye(self.n_leaves, dtype=bool))[self.merges.T]

    def totals(self, by_leaf: np.ndarray) -> np.ndarray:
        """For each node, the sum of its leaves' rows."""
        totals = np.concatenate([by_leaf, by_leaf[1:]])
        for node, (left, right) in enumerate(self.merges.tolist(), self.n_leaves):
            totals[node] = totals[left] + totals[right]
        return totals

    def means_across(self, by_pair: np.ndarray) -> np.ndarray:
        """For each split, the mean of a leaves-by-leaves matrix between its two sides."""
        left, right = self.merges.T
        counts = self.totals(np.ones(self.n_leaves))
        return self.totals(self.totals(by_pair).T)[left, right] / (counts[left] * counts[right])

    def between(self, by_split: np.ndarray) -> np.ndarray:
        """Leaves by leaves: the value of the split that parts them."""
        first, second = self.sides()
        one_way = (first.T * by_split) @ second
        return one_way + one_way.T

    def highest(self, by_split: np.ndarray) -> np.ndarray:
        """For each split, the highest value at it or under it."""
        values = [-np.inf] * self.n_leaves
        for own, (left, right) in zip(by_split.tolist(), self.merges.tolist(), strict=True):
            values.append(max(own, values[left], values[right]))
        return np.array(values[self.n_leaves :], by_split.dtype)

    def divides(self, groups: np.ndarray) -> np.ndarray:
        """Which splits have leaves of several ``groups`` under them."""
        return self.highest(np.ptp(groups[self._first_leaves()[self.merges]], axis=1) > 0)

    def groups(self, kept: np.ndarray) -> np.ndarray:
        """Each leaf's group under the ``kept`` splits, which include all those above them."""
        top = np.arange(2 * self.n_leaves - 1)
        for step in np.flatnonzero(~kept)[::-1]:
            top[self.merges[step]] = top[self.n_leaves + step]
        return relabel(top[: self.n_leaves])

    def cut(self, n_clusters: int) -> np.ndarray:
        """Each leaf's group under the top ``n_clusters - 1`` splits."""
        return self.groups(np.arange(len(self.merges)) >= self.n_leaves - n_clusters)

    def reordered(self, order: np.ndarray) -> Tree:
        """The same tree with its merges in this ``order``, in which none precedes one under it."""
        renamed = np.r_[np.arange(self.n_leaves), self.n_leaves + np.argsort(order)]
        return Tree(renamed[self.merges[order]])

    def among(self, leaves: np.ndarray) -> tuple[Tree, np.ndarray]:
        """The tree over some ``leaves``, in ascending order, and the splits that it keeps."""
        renamed = np.full(2 * self.n_leaves - 1, -1)
        renamed[leaves] = np.arange(len(leaves))
        steps: list[int] = []
        for step, sides in enumerate(self.merges):
            renamed[self.n_leaves + step] = renamed[sides].max()
            if renamed[sides].min() >= 0:
                renamed[self.n_leaves + step] = len(leaves) + len(steps)
                steps.append(step)
        return Tree(renamed[self.merges[steps]]), np.array(steps, int)

    def _first_leaves(self) -> np.ndarray:
        first = list(range(self.n_leaves))
        for left, _ in self.merges.tolist():
            first.append(first[left])
        return np.array(first)
