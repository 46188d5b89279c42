"""Whether a split lies in a gap, cuts through a gradient, or is noise."""

from __future__ import annotations

import numpy as np

from .._sparse import one_hot
from .leaves import Leaves
from .separation import GAP
from .tree import Tree

KINDS = ("gap", "gradient", "noise")


def split_kinds(tree: Tree, is_noise: np.ndarray, fine: np.ndarray, leaves: Leaves) -> np.ndarray:
    """Places in ``KINDS``, by split. ``fine`` holds each leaf's fine cluster.

    Two branches can be far apart on average and still touch, so the groups that are compared are
    the two fine clusters with most edges across the split.
    """
    sides, members = tree.sides()[:, ~is_noise], one_hot(fine)
    links = members.T @ leaves.sums.links @ members
    has = sides @ members.toarray() > 0
    pairs = np.empty((2, sides.shape[1]), int)
    for split, groups in enumerate(has.transpose(1, 0, 2)):
        first, second = map(np.flatnonzero, groups)
        a, b = divmod(links[first][:, second].argmax(), len(second))
        pairs[:, split] = first[a], second[b]
    sides &= fine == pairs[..., None]
    are_linked = links[pairs[0], pairs[1]] > 0
    kinds = np.full(len(is_noise), KINDS.index("noise"), np.int8)
    is_gap = ~are_linked | (leaves.judge.separations(*sides) > GAP)
    kinds[~is_noise] = np.where(is_gap, KINDS.index("gap"), KINDS.index("gradient"))
    return kinds
