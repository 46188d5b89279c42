"""Clusters that are only poor copies of other cells."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from .profiles import FEW_CELLS, FEW_GENES, Profiles

# Genes detected, against the clusters that it copies.
_SHALLOW = 0.5
# What a shallow copy may leave unexplained: a share of its profile, and one of its noise, as nearly
# empty cells are clustered by the counts that they happen to share.
_UNEXPLAINED, _SHARED_NOISE = 0.05, 0.25
_MITOCHONDRIAL_FOLD, _MITOCHONDRIAL_SHARE = 2.5, 0.1


@dataclass(frozen=True)
class Mitochondria:
    """Shares of a cell's counts. Medians, so that a few damaged cells condemn no cluster."""

    medians: np.ndarray
    typical: float
    bar: float
    #: The share of each cluster's cells that are above the bar.
    high_cells: np.ndarray

    @property
    def is_high(self) -> np.ndarray:
        return self.medians > self.bar


@dataclass(frozen=True)
class Copy:
    #: The cluster that it is most like, or None if it is more like the pool of all cells.
    original: int | None
    #: The genes that a cell detects in the clusters that explain it.
    usual_depth: float
    is_shallow: bool
    is_mitochondrial: bool


def _typical(by_cluster: np.ndarray, sizes: np.ndarray) -> float:
    """The value for the median cell's cluster."""
    return float(np.quantile(by_cluster, 0.5, weights=sizes, method="inverted_cdf"))


def measure_mitochondria(shares: np.ndarray, codes: np.ndarray, sizes: np.ndarray) -> Mitochondria:
    """From the ``shares`` and ``codes`` of some cells of every cluster."""
    medians = np.array([np.median(shares[codes == cluster]) for cluster in range(len(sizes))])
    usual = _typical(medians, sizes)
    bar = max(_MITOCHONDRIAL_FOLD * usual, _MITOCHONDRIAL_SHARE)
    return Mitochondria(medians, usual, bar, np.bincount(codes, shares > bar) / np.bincount(codes))


def find_copies(
    profiles: Profiles, depths: np.ndarray, is_mitochondrial: np.ndarray, is_sound: np.ndarray
) -> dict[int, Copy]:
    """Among the clusters that are sound so far. ``depths`` are genes detected.

    Platelets and red cells are shallow too, but no mixture of deeper cells has their genes.
    """
    healthy, found = is_sound & ~is_mitochondrial, {}
    for cluster in np.flatnonzero(is_sound).tolist():
        # A few very deep cells must not make their whole type look shallow.
        deeper = healthy & (_SHALLOW * depths > depths[cluster]) & profiles.are_comparable(cluster)
        weights = _explain(profiles, cluster, deeper & (profiles.sizes[cluster] >= FEW_CELLS))
        is_shallow = weights is not None and (
            profiles.unexplained(cluster, weights)
            < _UNEXPLAINED * profiles.products[cluster, cluster]
            + _SHARED_NOISE * profiles.noise[cluster]
        )
        if is_mitochondrial[cluster] and not is_shallow:
            weights = _explain(profiles, cluster, healthy)
        if weights is not None and (is_shallow or is_mitochondrial[cluster]):
            original = _original(profiles, cluster, weights > 0, depths * profiles.sizes * healthy)
            usual_depth = weights @ depths / weights.sum()
            found[cluster] = Copy(original, usual_depth, is_shallow, is_mitochondrial[cluster])
    return found


def _original(profiles: Profiles, cluster: int, among: np.ndarray, pool: np.ndarray) -> int | None:
    places = np.arange(len(among))
    distance, nearest = min(
        (profiles.unexplained(cluster, 1.0 * (places == c)), c) for c in places[among]
    )
    return (
        int(nearest)
        if distance <= profiles.unexplained(cluster, pool / pool.sum()) + 1e-9
        else None
    )


def _explain(profiles: Profiles, cluster: int, sources: np.ndarray) -> np.ndarray | None:
    """The weights of the best mixture of ``sources``. None if that leaves it genes of its own."""
    if not sources.any():
        return None
    # The same least squares as over the genes, with one row for each source.
    products = profiles.products[np.ix_(sources, sources)]
    root = np.linalg.cholesky(products + 1e-9 * (products.max() + 1) * np.eye(len(products)))
    weights = np.zeros(len(sources))
    weights[sources] = nnls(root.T, np.linalg.solve(root, profiles.products[sources, cluster]))[0]
    return weights if weights.any() and profiles.n_own_genes(cluster, weights) < FEW_GENES else None
