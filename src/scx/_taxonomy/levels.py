"""Fit the merge tree around a method's final labels, so that they are one of its levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._graph.neighbors import unit_rows
from .._sparse import one_hot
from .._threads import blocks
from .start import StartingPartition
from .tree import Tree


@dataclass(frozen=True)
class Taxonomy:
    """How a fit's leaves, its smallest groups of cells, make up its clusters and its tree."""

    leaf_clusters: np.ndarray
    #: None where the leaves are the clusters, with nothing above them.
    tree: Tree | None
    #: The strength that a split needed to be kept.
    threshold: float | None

    @property
    def n_leaves(self) -> int:
        return len(self.leaf_clusters)

    @property
    def n_clusters(self) -> int:
        return int(self.leaf_clusters.max()) + 1

    def cut(self, n_clusters: int, leaves: np.ndarray) -> np.ndarray:
        """The cluster of each cell in ``leaves``, when they form ``n_clusters``, by size."""
        assert self.tree is not None
        present, place = np.unique(leaves, return_inverse=True)
        groups = self.tree.cut(n_clusters, present)
        # Number them in the fitted order first, so that clusters of equal size keep their names.
        fitted = np.zeros(n_clusters, int)
        fitted[groups] = self.leaf_clusters[present]
        codes = np.argsort(np.argsort(fitted, kind="stable"))[groups][place]
        return np.argsort(order_by_size(codes, n_clusters))[codes]


def order_by_size(labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """The clusters, the largest first."""
    return np.argsort(-np.bincount(labels, minlength=n_clusters), kind="stable")


def fit_levels(
    start: StartingPartition, labels: np.ndarray, components: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, Taxonomy]:
    """Each cell's leaf, and the taxonomy of those leaves.

    A leaf goes to the cluster with most of its cells. The others join that cluster's nearest.
    """
    fitted = labels[sample]
    counts = (one_hot(start.leaves).T @ one_hot(fitted)).toarray()
    kept = np.zeros(counts.shape, bool)
    kept[np.arange(len(counts)), counts.argmax(axis=1)] = True
    leafless = np.flatnonzero(~kept.any(axis=0))
    kept[counts[:, leafless].argmax(axis=0), leafless] = True
    origin, clusters = np.nonzero(kept)

    number = np.full(counts.shape, -1)
    number[kept] = np.arange(len(origin))
    leaves = np.full(len(labels), -1)
    leaves[sample] = number[start.leaves, fitted]
    placed, loose = np.flatnonzero(leaves >= 0), np.flatnonzero(leaves < 0)
    leaves[loose] = nearest_leaves(
        components[loose], labels[loose], components[placed], leaves[placed], clusters
    )
    tree = Tree.build(start.log_strengths[origin][:, origin], clusters)
    return leaves, Taxonomy(clusters, tree, start.threshold)


def nearest_leaves(
    points: np.ndarray,
    labels: np.ndarray,
    anchors: np.ndarray,
    anchor_leaves: np.ndarray,
    clusters: np.ndarray,
) -> np.ndarray:
    """For each point, the leaf of its own cluster with the nearest centre."""
    centres = unit_rows(one_hot(anchor_leaves).T @ unit_rows(anchors))
    leaves = np.empty(len(points), int)
    for part in blocks(len(points), 16_384):
        allowed = labels[part, None] == clusters
        leaves[part] = np.where(allowed, points[part] @ centres.T, -np.inf).argmax(axis=1)
    return leaves
