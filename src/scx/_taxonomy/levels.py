"""Fit the merge tree around a method's final labels, so that they are one of its levels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._graph.neighbors import unit_rows
from .._sparse import one_hot
from .._threads import blocks
from .start import Start
from .tree import Tree


@dataclass(frozen=True)
class Levels:
    #: The leaf of each cell, and the cluster of each leaf.
    leaves: np.ndarray
    clusters: np.ndarray
    tree: Tree


def order_by_size(labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """The clusters, the largest first."""
    return np.argsort(-np.bincount(labels, minlength=n_clusters), kind="stable")


def fit_levels(
    start: Start, labels: np.ndarray, components: np.ndarray, reference: np.ndarray
) -> Levels:
    """A leaf goes to the cluster with most of its cells. The others join that cluster's nearest."""
    fitted = labels[reference]
    counts = (one_hot(start.leaves).T @ one_hot(fitted)).toarray()
    kept = np.zeros(counts.shape, bool)
    kept[np.arange(len(counts)), counts.argmax(axis=1)] = True
    leafless = np.flatnonzero(~kept.any(axis=0))
    kept[counts[:, leafless].argmax(axis=0), leafless] = True
    origin, clusters = np.nonzero(kept)

    number = np.full(counts.shape, -1)
    number[kept] = np.arange(len(origin))
    leaves = np.full(len(labels), -1)
    leaves[reference] = number[start.leaves, fitted]
    placed, loose = np.flatnonzero(leaves >= 0), np.flatnonzero(leaves < 0)
    leaves[loose] = nearest_leaves(
        components[loose], labels[loose], components[placed], leaves[placed], clusters
    )
    return Levels(leaves, clusters, Tree.build(start.log_strengths[origin][:, origin], clusters))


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
