"""Bring a draft into line with the labels that a method gave the cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._embedding.gaussians import Gaussians, scatter_of
from .._graph.communities import relabel
from .._graph.neighbors import unit_rows
from .draft import Draft
from .levels import Taxonomy, number_by_size

_ROUNDS = 8


def are_drained(before: np.ndarray, stayed: np.ndarray) -> np.ndarray:
    """Which groups lost most of their cells. What is left is their edge, not a population."""
    return 2 * np.bincount(before, stayed) < np.bincount(before)


def settle(
    draft: Draft, labels: np.ndarray, components: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, Taxonomy]:
    """Each cell's leaf, and the taxonomy of the leaves that are left.

    ``labels`` are the draft's clusters, for all cells. Inside its cluster a cell takes the
    likeliest fine cluster, and unless its own leaf is there, the likeliest leaf of that.
    """
    taxonomy, directions = draft.taxonomy, unit_rows(components)
    clusters, fine = taxonomy.leaf_clusters, taxonomy.level("fine")
    points, drafted = directions[sample], fine[draft.leaves]
    scatter, parents = scatter_of(points), clusters[np.unique(fine, return_index=True)[1]]
    is_open = ~are_drained(drafted, labels[sample] == draft.labels)
    is_open |= (np.bincount(parents, is_open) == 0)[parents]
    parents, chosen = np.where(is_open, parents, -1), drafted
    # In a gradient the leaves' edges are ragged, and the border takes some rounds to find.
    for _ in range(_ROUNDS):
        chosen = Gaussians.of(points, chosen, scatter).likeliest(points, (labels[sample], parents))

    leaves, moved = np.full(len(labels), -1), chosen != drafted
    leaves[sample] = draft.leaves
    by_leaf = Gaussians.of(points, draft.leaves, scatter)
    leaves[sample[moved]] = by_leaf.likeliest(points[moved], (chosen[moved], fine))
    # The model knows its leaves through the sample, so one with no cell left there has to go.
    present, others = np.unique(leaves[sample]), np.flatnonzero(leaves < 0)
    by_leaf = Gaussians.of(points, leaves[sample], scatter)
    leaves[others] = by_leaf.likeliest(directions[others], (labels[others], clusters))
    leaves, clusters = present.searchsorted(leaves), relabel(clusters[present])
    by_size = number_by_size(np.bincount(clusters[leaves]))
    return leaves, replace(taxonomy.among(present), leaf_clusters=by_size[clusters])
