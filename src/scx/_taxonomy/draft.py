"""From leaves to a draft of the taxonomy, whose clusters a method then starts from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._graph.communities import relabel
from .._sparse import one_hot
from .evidence import FINE_BAR, Rule
from .kinds import split_kinds
from .leaves import Leaves
from .levels import Taxonomy
from .lineages import LINEAGE_DISTANCE, profile_distances
from .tree import Tree

MAX_CLUSTERS = 500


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
    levels = [clusters] if clusters is not None else _supported_levels(leaves, rule)
    if n_clusters is not None:
        # Merging by strength heeds the sizes of groups, which makes for a better forced cut.
        tree = Tree.link(leaves.strengths, *levels)
        order = np.argsort(tree.highest(leaves.judge(tree, rule).evidence), kind="stable")
        levels.append(clusters := tree.reordered(order).cut(n_clusters))
    types = min(levels, key=np.max)
    unlike = profile_distances(leaves.sums, types)
    tree = Tree.link(np.where(types[:, None] == types, leaves.strengths, unlike), *levels)
    judgement = leaves.judge(tree, rule)
    evidence, threshold = tree.highest(judgement.evidence), None
    is_noise = ~tree.highest(~judgement.is_noise)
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


def _supported_levels(leaves: Leaves, rule: Rule) -> list[np.ndarray]:
    """The fine group and the type of each leaf, at the default resolution."""
    tree = Tree.link(leaves.strengths)
    evidence, under = leaves.judge(tree, rule).evidence, tree.members()

    def groups_at(bar: float) -> np.ndarray:
        kept = tree.highest(evidence) > bar
        groups, is_split = tree.groups(kept), np.r_[np.zeros(tree.n_leaves, bool), kept]
        # A weak split above a strong one would leave a group that nothing supports.
        for sides in tree.merges[kept & (evidence <= bar)]:
            if not is_split[sides].all():
                stray, others = (under[node] for node in sides[np.argsort(is_split[sides])])
                nearest = leaves.strengths[np.ix_(stray, others)].mean(axis=0).argmin()
                groups[stray] = groups[others[nearest]]
        return relabel(groups)

    fine = groups_at(FINE_BAR)
    types = (one_hot(fine).T @ one_hot(groups_at(1))).toarray().argmax(axis=1)
    return [fine, relabel(types[fine])]
