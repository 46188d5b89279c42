"""Greedy merging of groups of cells, the most alike first. This gives the tree its shape.

strength = markers * fold change * distance * gap * size, each to a power
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit

from .groups import DETECTED, PRIOR_CELLS, VALUES, GroupSums

# Stands in for the gene contrasts of groups that no edge links, which are nearly all pairs.
_UNLINKED = 3.0


class Powers(NamedTuple):
    #: Each side's best gene by share of cells expressing, and of the two the weaker.
    #: A group that differs only in depth has none.
    markers: float = 0.35
    #: The largest fold change between the pooled cells, which depth does not bias.
    fold_change: float = 0.4
    #: Between the centres, in the components.
    distance: float = 0.25
    #: Grows as fewer edges cross.
    gap: float = 0.75
    #: The number of cells in the smaller group.
    size: float = 0.35


def merge_strengths(groups: GroupSums, powers: Powers) -> np.ndarray:
    """For each two groups, the log strength at which greedy merging joins them.

    ``groups`` is used up.
    """
    detected = groups.genes[:, DETECTED].sum(axis=0) / groups.sizes.sum()
    # Where nearly every cell detects every gene, as in a deep panel, no side can have a marker by
    # detection. The floor then leaves the order to the other terms, and is nil on sparse data.
    least_markers = np.log(0.1) + 16 * np.log(detected.mean(dtype=float))
    prior = (PRIOR_CELLS * groups.genes.sum(axis=0) / groups.sizes.sum()).astype(np.float32)
    return _merge(*groups, prior, Powers(*map(float, powers)), least_markers)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _gene_contrasts(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Logs of the squared marker and fold-change contrasts. An 8-norm is a soft maximum."""
    zero = np.float32(0)
    up = down = folds = np.float32(1e-30)
    for gene in range(first.shape[1]):
        step = first[DETECTED, gene] - second[DETECTED, gene]
        term = step * step / (first[DETECTED, gene] + second[DETECTED, gene] + np.float32(0.1))
        term *= term
        term *= term
        up += term if step > zero else zero
        down += zero if step > zero else term
        term = first[VALUES, gene] - second[VALUES, gene]
        term *= term
        term *= term
        folds += term * term
    return np.log(min(up, down)) / 4, np.log(folds) / 4


@njit(cache=True, nogil=True)
def _set_profile(profile: np.ndarray, sums: np.ndarray, prior: np.ndarray, size: float) -> None:
    scale = np.float32(1 / (size + PRIOR_CELLS))
    for gene in range(sums.shape[1]):
        profile[DETECTED, gene] = (sums[DETECTED, gene] + prior[DETECTED, gene]) * scale
        mean = (sums[VALUES, gene] + prior[VALUES, gene]) * scale
        profile[VALUES, gene] = np.log(np.float32(1) + mean)


@njit(cache=True, nogil=True)
def _merge(
    sizes: np.ndarray,
    genes: np.ndarray,
    centres: np.ndarray,
    links: np.ndarray,
    prior: np.ndarray,
    power: Powers,
    least_markers: float,
) -> np.ndarray:
    count = len(sizes)
    profiles = np.empty((count, 2, genes.shape[2]), np.float32)
    volumes, owner = np.empty(count), np.arange(count)
    for group in range(count):
        _set_profile(profiles[group], genes[group], prior, sizes[group])
        volumes[group] = links[group].sum() + 1e-9

    def strength(a: int, b: int) -> float:
        markers = fold_change = _UNLINKED
        if links[a, b] > 0:
            markers, fold_change = _gene_contrasts(profiles[a], profiles[b])
        distance = 1e-9
        for axis in range(centres.shape[1]):
            distance += (centres[a, axis] / sizes[a] - centres[b, axis] / sizes[b]) ** 2
        crossing = links[a, b] / min(volumes[a], volumes[b])
        return (
            power.markers * max(markers, least_markers)
            + power.fold_change * fold_change
            + power.distance * np.log(distance)
            + power.gap * np.log(np.log1p(1 / (crossing + 0.01)))
            + power.size * np.log(min(sizes[a], sizes[b]))
        )

    strengths = np.full((count, count), np.inf)
    for a in range(count):
        for b in range(a + 1, count):
            strengths[a, b] = strength(a, b)

    level = strengths.min() if count > 1 else 0.0
    joined = np.full((count, count), level)
    for _ in range(count - 1):
        a, b = divmod(int(strengths.argmin()), count)
        level = max(level, strengths[a, b])
        for moved in range(count):
            if owner[moved] == b:
                for stayed in range(count):
                    if owner[stayed] == a:
                        joined[moved, stayed] = joined[stayed, moved] = level
        for gene in range(genes.shape[2]):
            genes[a, DETECTED, gene] += genes[b, DETECTED, gene]
            genes[a, VALUES, gene] += genes[b, VALUES, gene]
        for axis in range(centres.shape[1]):
            centres[a, axis] += centres[b, axis]
        sizes[a] += sizes[b]
        volumes[a] += volumes[b]
        _set_profile(profiles[a], genes[a], prior, sizes[a])
        for other in range(count):
            owner[other] = a if owner[other] == b else owner[other]
            links[a, other] = links[other, a] = links[a, other] + links[b, other]
            strengths[other, b] = strengths[b, other] = np.inf
            if owner[other] == other and other != a:
                strengths[min(a, other), max(a, other)] = strength(a, other)
    return joined
