"""A fit's taxonomy: its tree, the evidence for each split, and its three levels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .tree import Tree

Level = Literal["broad", "default", "fine"]
#: The ending of each level's column in ``obs``.
LEVELS: dict[Level, str] = {"broad": "_broad", "default": "", "fine": "_fine"}


@dataclass(frozen=True)
class Taxonomy:
    """How a fit's leaves, its smallest groups of cells, make up its clusters and its tree."""

    leaf_clusters: np.ndarray
    #: None where the leaves are the clusters, with nothing above them. Each level is a cut of it.
    tree: Tree | None = None
    #: By split: the highest evidence at it or under it, and its place in ``KINDS``.
    evidence: np.ndarray | None = None
    kinds: np.ndarray | None = None
    #: The evidence that a split needed for the default level, unless a count was asked for.
    threshold: float | None = None
    #: The number of clusters at the other two levels.
    n_broad: int | None = None
    n_fine: int | None = None

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_clusters)

    @property
    def n_clusters(self) -> int:
        return int(self.leaf_clusters.max()) + 1

    @property
    def counts(self) -> dict[Level, int]:
        """The number of clusters at each level that the fit has."""
        counts = (self.n_broad, self.n_clusters, self.n_fine)
        return {level: n for level, n in zip(LEVELS, counts, strict=True) if n is not None}

    def level(self, level: Level) -> np.ndarray:
        """Each leaf's cluster."""
        if level == "default":
            return self.leaf_clusters
        assert self.tree is not None
        return self.tree.cut(self.counts[level])

    def among(self, leaves: np.ndarray) -> Taxonomy:
        """Over some of the ``leaves``, in ascending order. Their clusters keep their numbers."""
        assert self.tree is not None
        tree, splits = self.tree.among(leaves)
        left = {
            level: 1 + int((splits >= self.n_leaves - count).sum())
            for level, count in self.counts.items()
        }
        return replace(
            self,
            leaf_clusters=self.leaf_clusters[leaves],
            tree=tree,
            evidence=None if self.evidence is None else self.evidence[splits],
            kinds=None if self.kinds is None else self.kinds[splits],
            n_broad=left.get("broad"),
            n_fine=left.get("fine"),
        )


def number_by_size(sizes: np.ndarray) -> np.ndarray:
    """A new number for each cluster: 0 for the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable"))
