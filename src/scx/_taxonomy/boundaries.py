"""From the evidence for each split alone to the evidence for parting any two leaves.

A weak split can lie above a strong one. Making both would cut a type in half for the sake of a
small group inside it, so the small group is taken out and the halves stay together.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from .._graph.communities import relabel
from .._graph.neighbors import unit_rows
from .evidence import FINE_BAR, Judgement
from .groups import GroupSums
from .tree import Tree

# A split borrows from one under it, by the ratio of their smaller sides to this power.
_BORROWING = 0.25


@dataclass(frozen=True)
class Boundaries:
    #: Leaves by leaves: the split that parts them, numbered from the weakest.
    between: np.ndarray
    #: In that order.
    evidence: np.ndarray
    is_noise: np.ndarray

    @classmethod
    def of(cls, tree: Tree, judgement: Judgement, leaves: GroupSums) -> Boundaries:
        """Each split becomes a link between the two leaves that are nearest across it."""
        smaller = tree.totals(leaves.sizes)[tree.merges].min(axis=1)
        evidence = _with_borrowed(tree, judgement.evidence, smaller)
        order = np.argsort(evidence, kind="stable")
        first, second = _nearest_across(tree, unit_rows(leaves.directions))[order].T
        ranks = np.full((tree.n_leaves,) * 2, len(order), float)
        ranks[first, second] = ranks[second, first] = np.arange(len(order))
        between = squareform(hierarchy.cophenet(hierarchy.single(squareform(ranks, checks=False))))
        is_noise = judgement.is_noise & (evidence <= FINE_BAR)
        return cls(between.astype(int), evidence[order], is_noise[order])

    def groups(self, bar: float) -> np.ndarray:
        """Each leaf's group, under the boundaries with more evidence than ``bar``."""
        together = (self.evidence <= bar)[self.between] | np.eye(len(self.between), dtype=bool)
        return relabel(together.argmax(axis=1))

    def along(self, tree: Tree) -> tuple[np.ndarray, np.ndarray]:
        """By split of another ``tree``: the highest evidence at or under it, and if it is noise."""
        evidence = np.exp(tree.means_across(np.log(self.evidence)[self.between]))
        is_real = tree.means_across(1.0 * ~self.is_noise[self.between]) > 0
        return tree.highest(evidence), ~tree.highest(is_real)


def _nearest_across(tree: Tree, centres: np.ndarray) -> np.ndarray:
    cosines, under = centres @ centres.T, tree.members()
    pairs = np.empty_like(tree.merges)
    for split, (left, right) in enumerate(tree.merges):
        a, b = divmod(cosines[under[left]][:, under[right]].argmax(), len(under[right]))
        pairs[split] = under[left][a], under[right][b]
    return pairs


def _with_borrowed(tree: Tree, own: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Borrowed evidence counts only as far as all the splits above have as much."""
    under = np.maximum(tree.merges - tree.n_leaves, -1)
    # The last place stands for every leaf.
    found, smaller = np.r_[own, 0], np.r_[smaller, 1]
    lent = np.minimum(smaller[under] / smaller[:-1, None], 1) ** _BORROWING
    for split, sides in enumerate(under):
        found[split] = max(found[split], *(found[sides] * lent[split]))
    for split in range(len(own))[::-1]:
        found[under[split]] = np.minimum(found[under[split]], found[split])
    return np.maximum(own, found[:-1])
