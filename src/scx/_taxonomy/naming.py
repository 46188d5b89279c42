"""Names for the groups of a cut of the tree, and each leaf's place among those names."""

from __future__ import annotations

import numpy as np

from .._graph.communities import relabel
from .levels import Level, Taxonomy, number_by_size


def name_level(taxonomy: Taxonomy, level: Level, sizes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """``sizes`` holds the number of cells in each leaf."""
    groups, clusters = taxonomy.level(level), taxonomy.leaf_clusters
    numbers = [str(number) for number in range(taxonomy.n_clusters)]
    if level == "fine":
        return name_after(groups, clusters, numbers, sizes, always_numbered=True)
    return (groups, numbers) if level == "default" else name_by_size(groups, sizes)


def name_by_size(groups: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    numbers = number_by_size(np.bincount(groups, sizes))
    return numbers[groups], [str(number) for number in range(len(numbers))]


def name_after(
    groups: np.ndarray,
    clusters: np.ndarray,
    cluster_names: list[str],
    sizes: np.ndarray,
    *,
    always_numbered: bool = False,
) -> tuple[np.ndarray, list[str]]:
    """The parts of cluster "3" are "3_0", "3_1", ... by size, and a union is "3+5"."""
    groups = name_by_size(groups, sizes)[0]
    inside = [np.unique(clusters[groups == group]) for group in range(groups.max() + 1)]
    firsts = np.array([members[0] for members in inside])
    order, names = np.argsort(firsts, kind="stable"), []
    for group in order:
        parts = np.flatnonzero(firsts == firsts[group])
        name = "+".join(cluster_names[cluster] for cluster in inside[group])
        name += f"_{parts.searchsorted(group)}" * (always_numbered or len(parts) > 1)
        # A user's own name can look like one of ours.
        while name in names or (len(parts) + len(inside[group]) > 2 and name in cluster_names):
            name += "'"
        names.append(name)
    return relabel(np.argsort(order)[groups]), names
