"""Bring a draft into line with the labels that a method gave the cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._embedding.gaussians import Gaussians
from .._graph.communities import relabel
from .._graph.neighbors import unit_rows
from .draft import Draft
from .levels import Taxonomy, number_by_size


def are_drained(before: np.ndarray, stayed: np.ndarray) -> np.ndarray:
    """Which groups lost most of their cells. What is left is their edge, not a population."""
    return 2 * np.bincount(before, stayed) < np.bincount(before)


def settle(
    draft: Draft, labels: np.ndarray, components: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, Taxonomy]:
    """Each cell's leaf, and the taxonomy of the leaves that are left.

    ``labels`` are the draft's clusters, for all cells. A cell that moved, or was not in the sample,
    takes the likeliest leaf of its cluster.
    """
    taxonomy, directions = draft.taxonomy, unit_rows(components)
    clusters, fine = taxonomy.leaf_clusters, taxonomy.level("fine")
    stayed = labels[sample] == draft.labels
    is_open = ~are_drained(fine[draft.leaves], stayed)[fine]
    is_open |= (np.bincount(clusters, is_open) == 0)[clusters]
    leaves = np.full(len(labels), -1)
    leaves[sample] = np.where(stayed & is_open[draft.leaves], draft.leaves, -1)
    gaussians = Gaussians.of(directions[sample], draft.leaves)

    def place(cells: np.ndarray, allowed: np.ndarray) -> None:
        parents = labels[cells], np.where(allowed, clusters, -1)
        leaves[cells] = gaussians.likeliest(directions[cells], parents)

    place(sample[leaves[sample] < 0], is_open)
    # The model knows its leaves through the sample, so one with no cell left there has to go.
    present = np.unique(leaves[sample])
    place(np.flatnonzero(leaves < 0), np.isin(np.arange(len(clusters)), present))
    leaves, clusters = present.searchsorted(leaves), relabel(clusters[present])
    by_size = number_by_size(np.bincount(clusters[leaves]))
    return leaves, replace(taxonomy.among(present), leaf_clusters=by_size[clusters])
