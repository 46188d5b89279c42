"""From leaves to a draft of the taxonomy, whose clusters a method then starts from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .boundaries import Boundaries
from .evidence import FINE_BAR, Rule
from .kinds import split_kinds
from .leaves import Leaves
from .levels import Taxonomy
from .lineages import LINEAGE_DISTANCE, profile_distances
from .tree import Tree

MAX_CLUSTERS = 500
# Strength heeds the sizes of groups, and so makes a better forced cut than evidence does.
_FOR_A_COUNT = Rule(strength=1, signal=0, depth=0, constant=0, shared_markers=0, echo=-1)


@dataclass(frozen=True)
class Draft:
    """A taxonomy of the sampled cells, before the method has had its word on them."""

    leaves: np.ndarray
    taxonomy: Taxonomy

    @property
    def labels(self) -> np.ndarray:
        return self.taxonomy.leaf_clusters[self.leaves]


def draft_taxonomy(
    leaves: Leaves,
    rule: Rule,
    n_clusters: int | None = None,
    resolution: float = 1,
    clusters: np.ndarray | None = None,
) -> Draft:
    """The default level is the leaves' ``clusters``, or has ``n_clusters``, or is chosen here."""
    if n_clusters is not None and n_clusters > len(leaves.of_cell):
        raise ValueError(
            f"n_clusters={n_clusters} is more than the {len(leaves.of_cell)} cells that differ "
            "from each other. Ask for fewer."
        )
    levels = [] if clusters is None else [clusters]
    tree = Tree.link(leaves.strengths, *levels)
    judgement = leaves.judge(tree, rule)
    boundaries = Boundaries.of(tree, judgement, leaves.sums)
    levels = levels or [boundaries.groups(FINE_BAR), boundaries.groups(1)]
    if n_clusters is not None:
        ranking = tree.between(tree.highest(judgement.measures @ _FOR_A_COUNT))
        levels.append(clusters := Tree.link(ranking, *levels).cut(n_clusters))
    types = min(levels, key=np.max)
    unlike = profile_distances(leaves.sums, types)
    tree = Tree.link(np.where(types[:, None] == types, boundaries.between, unlike), *levels)
    (evidence, is_noise), threshold = boundaries.along(tree), None
    parts_lineages = tree.highest(tree.means_across(unlike) > LINEAGE_DISTANCE)

    if clusters is not None:
        kept = tree.divides(clusters)
    else:
        threshold = resolution**-2.0
        if len(evidence) and (resolution > 1 or not is_noise[-1]):
            # One cluster says that there is nothing but noise, so the best split is kept.
            threshold = min(threshold, np.nextafter(evidence[-1], 0))
        kept = evidence > threshold
    is_broad = kept & parts_lineages
    is_fine = kept | (evidence > FINE_BAR)
    kinds = split_kinds(tree, is_noise, tree.groups(is_fine), leaves)

    order = np.lexsort((evidence, is_broad, kept, is_fine))
    taxonomy = Taxonomy(
        leaf_clusters=tree.groups(kept) if clusters is None else clusters,
        tree=tree.reordered(order),
        evidence=evidence[order],
        kinds=kinds[order],
        threshold=threshold,
        n_broad=1 + int(is_broad.sum()),
        n_fine=1 + int(is_fine.sum()),
    )
    return Draft(leaves.of_cell, taxonomy)
