"""How clusters lie to each other: across a gap, along a gradient, or apart by noise alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._embedding.gaussians import Gaussians
from .._expression.components import Projection, find_axes
from .._expression.genes import gene_weights
from .._taxonomy.groups import GroupSums
from .._taxonomy.kinds import KINDS
from .._taxonomy.levels import Taxonomy
from .._taxonomy.lineages import profile_distances
from .._taxonomy.separation import GAP, Separations
from .._taxonomy.signal import NOISE_BAR, signals
from .._taxonomy.tree import Tree
from .sums import ClusterSums

_GAP, _GRADIENT, _NOISE = map(KINDS.index, ("gap", "gradient", "noise"))
_COMPONENTS, _MEASURED_NEIGHBORS = 24, 4


@dataclass(frozen=True)
class ClusterTree:
    """A tree whose leaves are some of the clusters."""

    clusters: np.ndarray
    tree: Tree
    #: By split: its place in ``KINDS``. None for a fit that did not judge its splits.
    kinds: np.ndarray | None

    @classmethod
    def within(
        cls, taxonomy: Taxonomy, leaves: np.ndarray, codes: np.ndarray
    ) -> ClusterTree | None:
        """The top of a fit's tree, or None unless each cluster of its cells is a branch of it.

        ``leaves`` and ``codes`` are by cell. A cell outside the fit has leaf -1.
        """
        if taxonomy.tree is None or not (is_fitted := leaves >= 0).any():
            return None
        of_leaf = np.full(taxonomy.n_leaves, -1)
        of_leaf[leaves[is_fitted]] = codes[is_fitted]
        present = np.flatnonzero(of_leaf >= 0)
        firsts = np.sort(present[np.unique(of_leaf[present], return_index=True)[1]])
        if taxonomy.tree.among(present)[0].divides(of_leaf[present]).sum() >= len(firsts):
            return None
        tree, steps = taxonomy.tree.among(firsts)
        return cls(of_leaf[firsts], tree, None if taxonomy.kinds is None else taxonomy.kinds[steps])

    def splits(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each split's kind, and the clusters on its two sides."""
        assert self.kinds is not None
        under = self.tree.members()
        return [
            (kind, self.clusters[under[a]], self.clusters[under[b]])
            for kind, (a, b) in zip(self.kinds, self.tree.merges, strict=True)
        ]


@dataclass(frozen=True)
class Relations:
    """Clusters by clusters."""

    distances: np.ndarray
    #: As in ``Separations``, and infinite for clusters that are far from each other's nearest.
    separations: np.ndarray
    is_touching: np.ndarray
    is_noise: np.ndarray

    @classmethod
    def measure(cls, points: np.ndarray, codes: np.ndarray) -> Relations:
        gaussians = Gaussians.of(points, codes)
        distances = cdist(gaussians.centres, gaussians.centres)
        np.fill_diagonal(distances, np.inf)
        count = len(distances)
        nearest = np.argsort(distances, axis=1)[:, : min(_MEASURED_NEIGHBORS, count - 1)]
        pairs = np.c_[np.arange(count).repeat(nearest.shape[1]), nearest.ravel()]
        a, b = np.unique(np.sort(pairs, axis=1), axis=0).T
        alone, separations = np.eye(count, dtype=bool), np.full((count, count), np.inf)
        found = Separations(points, codes, gaussians)(alone[a], alone[b])
        separations[a, b] = separations[b, a] = found
        return cls(distances, separations, separations <= GAP, np.zeros_like(alone))

    def following(self, tree: ClusterTree) -> Relations:
        """In agreement with the kinds of a tree's splits."""
        is_touching, is_noise = self.is_touching.copy(), self.is_noise.copy()
        for kind, first, second in tree.splits():
            across, back = np.ix_(first, second), np.ix_(second, first)
            touching = is_touching[across] & (kind != _GAP)
            if kind != _GAP and not touching.any():
                touching = self.distances[across] == self.distances[across].min()
            is_touching[across], is_touching[back] = touching, touching.T
            is_noise[across] = is_noise[back] = kind == _NOISE
        return replace(self, is_touching=is_touching, is_noise=is_noise)


def find_projection(logged: sparse.csr_matrix, variances: np.ndarray) -> Projection:
    """Onto the cells' leading components, with no correction for batches, lifted for cosines."""
    weights = gene_weights(variances, even=True)
    axes = find_axes(logged, weights, _COMPONENTS, iterations=2)
    # The genes' weights give a total variance of 1, so this is the cells' typical radius.
    return axes.projection(weights).lifted(np.sqrt(axes.shares.sum(), dtype=np.float32))


def judge_tree(
    sums: ClusterSums, genes: np.ndarray, relations: Relations, given: ClusterTree | None = None
) -> ClusterTree:
    """Kinds for the splits of the ``given`` tree, or of a new one over all the clusters."""
    clusters = np.arange(len(sums.sizes)) if given is None else given.clusters
    parts = (sums.detected, sums.values, sums.squares)
    by_gene = np.stack([part[np.ix_(clusters, genes)] for part in parts], 1).astype(np.float32)
    sizes, unused = sums.sizes[clusters].astype(float), np.empty(0)
    if given is None:
        tree = Tree.link(profile_distances(GroupSums(sizes, by_gene, unused, unused), clusters))
    else:
        tree = given.tree
    touches = tree.means_across(relations.is_touching[np.ix_(clusters, clusters)] * 1.0) > 0
    signal = signals(tree, tree.totals(sizes), tree.totals(by_gene), ~touches)
    is_real = tree.highest(signal >= NOISE_BAR)
    return ClusterTree(clusters, tree, np.select([~is_real, touches], [_NOISE, _GRADIENT], _GAP))
