"""How strongly two groups of cells are split, and greedy merging of the weakest pair.

    strength = contrast * gap ** 0.75 * share ** 0.4

The contrast is a geometric mean of three views of how the groups differ, over its average
in the dataset. The gap grows as fewer edges cross. The share is the smaller group's.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from .._graph.communities import contract
from .._sparse import group_sums, one_hot

# Weaker splits are all alike: noise. The floor keeps them from swaying an average.
WEAKEST = -3.0
# In a large sample of nearly one population the average contrast is only noise, and other noise
# would look strong beside it. Real samples, even of one lineage, lie above this.
_LEAST_TYPICAL = -1.0


class Exponents(NamedTuple):
    #: Each side's best gene by share of cells expressing, and of the two the weaker.
    #: A side that is merely shallower has none.
    detection: float = 0.35
    #: The largest fold change between the pooled cells, which depth does not bias.
    fold_change: float = 0.4
    #: Distance between the centres, in the components.
    distance: float = 0.25
    gap: float = 0.75
    share: float = 0.4
    #: Added to the share, so that a rare type is not ruled out by its size alone.
    rare_share: float = 0.01
    #: Each group's profile is pulled towards the dataset's by this many cells.
    prior_cells: float = 2.0


class CellEvidence(NamedTuple):
    detected: sparse.csr_matrix
    linear: sparse.csr_matrix
    directions: np.ndarray
    affinities: sparse.csr_matrix


def merge_strengths(cells: CellEvidence, labels: np.ndarray, exponents: Exponents) -> np.ndarray:
    """For each two groups, the log strength of the split at which greedy merging joins them."""
    count = labels.max() + 1
    genes = np.stack([group_sums(m, labels, count) for m in (cells.detected, cells.linear)], axis=1)
    genes = genes.astype(np.float32)
    prior = exponents.prior_cells * genes.sum(axis=0) / len(labels)
    centres = (one_hot(labels).T @ cells.directions).astype(float)
    links = contract(cells.affinities, labels).toarray().astype(float)
    sizes = np.bincount(labels).astype(float)
    # Where nearly every cell detects every gene, as in a deep panel, no side can have a marker by
    # detection. The floor then leaves the verdict to the other views, and is nil on sparse data.
    least_detection = np.log(0.1) + 16 * np.log(cells.detected.nnz / np.prod(cells.detected.shape))
    power = Exponents(*map(float, exponents))
    return _merge(sizes, genes + prior, prior, centres, links, power, least_detection)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _gene_contrasts(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Logs of the squared detection and fold-change contrasts. An 8-norm is a soft maximum."""
    zero = np.float32(0)
    up = down = folds = np.float32(1e-30)
    for gene in range(first.shape[1]):
        step = first[0, gene] - second[0, gene]
        term = step * step / (first[0, gene] + second[0, gene] + np.float32(0.1))
        term *= term
        term *= term
        up += term if step > zero else zero
        down += zero if step > zero else term
        term = first[1, gene] - second[1, gene]
        term *= term
        term *= term
        folds += term * term
    return np.log(min(up, down)) / 4, np.log(folds) / 4


@njit(cache=True, nogil=True)
def _set_profile(profile: np.ndarray, sums: np.ndarray, size: float) -> None:
    scale = np.float32(1 / size)
    for gene in range(sums.shape[1]):
        profile[0, gene] = sums[0, gene] * scale
        profile[1, gene] = np.log(np.float32(1) + sums[1, gene] * scale)


@njit(cache=True, nogil=True)
def _merge(
    sizes: np.ndarray,
    genes: np.ndarray,
    prior: np.ndarray,
    centres: np.ndarray,
    links: np.ndarray,
    power: Exponents,
    least_detection: float,
) -> np.ndarray:
    count, n_cells = len(sizes), sizes.sum()
    profiles, volumes, owner = np.empty_like(genes), np.empty(count), np.arange(count)
    for group in range(count):
        _set_profile(profiles[group], genes[group], sizes[group] + power.prior_cells)
        volumes[group] = links[group].sum() + 1e-9

    def contrast(a: int, b: int) -> float:
        detection, fold_change = _gene_contrasts(profiles[a], profiles[b])
        distance = 1e-9
        for axis in range(centres.shape[1]):
            distance += (centres[a, axis] / sizes[a] - centres[b, axis] / sizes[b]) ** 2
        return (
            power.detection * max(detection, least_detection)
            + power.fold_change * fold_change
            + power.distance * np.log(distance)
        )

    def standing(a: int, b: int) -> float:
        crossing = links[a, b] / min(volumes[a], volumes[b])
        gap = np.log1p(1 / (crossing + 0.01))
        share = min(sizes[a], sizes[b]) / n_cells + power.rare_share
        return power.gap * np.log(gap) + power.share * np.log(share)

    strengths = np.full((count, count), np.inf)
    total, pairs = 0.0, 1e-9
    for a in range(count):
        for b in range(a + 1, count):
            value = contrast(a, b)
            strengths[a, b] = value + standing(a, b)
            total += value * sizes[a] * sizes[b]
            pairs += sizes[a] * sizes[b]

    typical = max(total / pairs, _LEAST_TYPICAL)
    joined, level = np.full((count, count), WEAKEST), WEAKEST
    for _ in range(count - 1):
        a, b = divmod(int(strengths.argmin()), count)
        level = max(level, strengths[a, b] - typical)
        for moved in range(count):
            if owner[moved] == b:
                for stayed in range(count):
                    if owner[stayed] == a:
                        joined[moved, stayed] = joined[stayed, moved] = level
        for gene in range(genes.shape[2]):
            genes[a, 0, gene] += genes[b, 0, gene] - prior[0, gene]
            genes[a, 1, gene] += genes[b, 1, gene] - prior[1, gene]
        for axis in range(centres.shape[1]):
            centres[a, axis] += centres[b, axis]
        sizes[a] += sizes[b]
        volumes[a] += volumes[b]
        _set_profile(profiles[a], genes[a], sizes[a] + power.prior_cells)
        for other in range(count):
            owner[other] = a if owner[other] == b else owner[other]
            links[a, other] = links[other, a] = links[a, other] + links[b, other]
            strengths[other, b] = strengths[b, other] = np.inf
            if owner[other] == other and other != a:
                strengths[min(a, other), max(a, other)] = contrast(a, other) + standing(a, other)
    return joined
