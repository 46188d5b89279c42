"""Clusters whose cells are each the sum of two others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._products import product
from .profiles import FEW_CELLS, FEW_GENES, Profiles

# What the mixture may leave unexplained: of the squared distance to the nearer parent, and of
# that between the parents.
_OFF_NEARER, _OFF_LINE = 1 / 3, 0.05
# From the parents' average number of genes (0) to that of their sum (1). A stage between two types
# is a mixture too, but it is no deeper than they are.
_DEPTH = 1 / 3
_MOST_PARENTS = 100


@dataclass(frozen=True)
class Mixture:
    parents: tuple[int, int]
    #: The share of the counts that each gives.
    shares: tuple[float, float]


def find_doublets(
    profiles: Profiles, depths: np.ndarray, sample: sparse.csr_matrix, codes: np.ndarray
) -> dict[int, Mixture]:
    """``depths`` are genes detected. ``sample`` holds some cells' unlogged values, in all genes."""
    found: dict[int, Mixture] = {}
    # The shallowest first, so that doublets are never taken for the parents of deeper ones.
    for cluster in np.argsort(depths, kind="stable").tolist():
        # A handful of cells is noisy enough to pass for anyone's parent.
        could_be = (depths < depths[cluster]) & profiles.are_comparable(cluster)
        others = np.setdiff1d(np.flatnonzero(could_be), list(found))
        others = others[np.argsort(-profiles.sizes[others], kind="stable")[:_MOST_PARENTS]]
        if len(others) < 2 or profiles.sizes[cluster] < FEW_CELLS:
            continue
        mixture = _best_mixture(profiles, cluster, others)
        if mixture and _is_sum(profiles, cluster, mixture, sample[codes == cluster]):
            found[cluster] = mixture
    return found


def _best_mixture(profiles: Profiles, cluster: int, others: np.ndarray) -> Mixture | None:
    """None unless the cluster lies on the line between two ``others``, and away from its ends."""
    products = profiles.products
    lengths = products.diagonal() - profiles.noise
    away = np.maximum(lengths[cluster] + lengths[others] - 2 * products[cluster, others], 0)
    apart = lengths[others, None] + lengths[others] - 2 * products[np.ix_(others, others)]
    apart = np.maximum(apart, 1e-9)
    shares = np.clip((away[:, None] - away + apart) / (2 * apart), 0, 1)
    left = (1 - shares) * away[:, None] + shares * away - shares * (1 - shares) * apart
    a, b = np.unravel_index(left.argmin(), left.shape)
    if a == b or left[a, b] >= min(_OFF_NEARER * away.min(), _OFF_LINE * apart[a, b]):
        return None
    a, b = (a, b) if shares[a, b] <= 0.5 else (b, a)
    return Mixture((int(others[a]), int(others[b])), (1 - shares[a, b], shares[a, b]))


def _is_sum(profiles: Profiles, cluster: int, mixture: Mixture, cells: sparse.csr_matrix) -> bool:
    parents, weights = list(mixture.parents), np.zeros(len(profiles.sizes))
    weights[parents] = mixture.shares
    first, second = profiles.detected[parents]
    average, summed = (first + second).sum() / 2, (first + second - first * second).sum()
    markers = np.array([profiles.raised(a, profiles.means[b]) for a, b in (parents, parents[::-1])])
    if (
        profiles.detected[cluster].sum() < average + _DEPTH * (summed - average)
        or markers.sum(axis=1).min() < FEW_GENES
        or profiles.n_own_genes(cluster, weights) >= FEW_GENES
    ):
        return False
    # A label that lumps two types has the same mean, but each of its cells has one set of markers.
    in_all_genes = np.zeros((cells.shape[1], 2))
    in_all_genes[profiles.genes] = markers.T
    levels = product(cells, in_all_genes)
    low = markers @ profiles.means[parents[::-1]].T
    halfway = (levels.mean(axis=0) + low.diagonal()) / 2
    return bool((levels > halfway).all(axis=1).mean() > 0.5)
