"""How far the sides of a split differ, against the most that choosing the cells could give.

The sides were chosen to differ, so an ordinary test would pass them all. But if genes vary
independently, no choice can beat taking the two tails of the cells along their best direction.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from scipy.special import ndtri

from .._threads import thread_map
from .groups import DETECTED, SQUARES, VALUES
from .tree import Tree

#: The bound is 1. On simulated single populations the search reaches 0.6 at most.
NOISE_BAR = 0.7
# A gene that this many cells detect has half the weight. Rarer ones add little but noise.
_HALF_WEIGHT_CELLS = 10


def signals(tree: Tree, sizes: np.ndarray, genes: np.ndarray, has_gap: np.ndarray) -> np.ndarray:
    """By split, from the sums of the tree's nodes. Under ``NOISE_BAR`` is what chance can give."""
    parts = np.array_split(tree.merges, 4)
    by_part = thread_map(lambda merges: _distances_beyond_noise(merges, sizes, genes), parts)
    distances = np.concatenate(list(by_part))
    # The cells under a split that is noise were themselves chosen, from the population above it.
    # Not so across a gap: one gene can open it, which is no signal, but it is no choice either.
    populations, found = sizes.copy(), np.empty(len(distances))
    for step in range(len(found))[::-1]:
        sides, population = tree.merges[step], populations[tree.n_leaves + step]
        found[step] = distances[step] / _mean_of_tail(sizes[sides] / population).sum()
        if found[step] < NOISE_BAR and not has_gap[step]:
            populations[sides] = population
    return found


def _mean_of_tail(shares: np.ndarray) -> np.ndarray:
    """The mean of the highest ``shares`` of a standard normal distribution."""
    return np.exp(-(ndtri(shares) ** 2) / 2) / (np.sqrt(2 * np.pi) * shares)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _distances_beyond_noise(merges: np.ndarray, sizes: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Between the means of the sides, in standard deviations of the genes."""
    distances, terms = np.empty(len(merges)), np.empty(sums.shape[2])
    for step in range(len(merges)):
        a, b = sums[merges[step, 0]], sums[merges[step, 1]]
        n_a, n_b = sizes[merges[step, 0]], sizes[merges[step, 1]]
        n, found, expected, weights, squared_weights = n_a + n_b, 0.0, 1e-12, 0.0, 0.0
        along = length = largest = 1e-12
        for gene in range(a.shape[1]):
            mean, mean_a, mean_b = (
                (a[VALUES, gene] + b[VALUES, gene]) / n,
                a[VALUES, gene] / n_a,
                b[VALUES, gene] / n_b,
            )
            spread_a = a[SQUARES, gene] / n_a + mean * (mean - 2 * mean_a)
            spread_b = b[SQUARES, gene] / n_b + mean * (mean - 2 * mean_b)
            variance = (n_a * spread_a + n_b * spread_b) / n
            detected = a[DETECTED, gene] + b[DETECTED, gene]
            # The sums are float32, so a constant gene can seem to vary a little.
            weight = (variance > 1e-3 * mean * mean) * detected / (detected + _HALF_WEIGHT_CELLS)
            scale = weight / (abs(variance) + 1e-12)
            term = terms[gene] = scale * (mean_a - mean_b) ** 2
            found, largest = found + term, max(largest, term)
            along += scale * (mean_a - mean_b) * mean
            length += scale * mean * mean
            # Each side's own spread, as shallow cells are noisier than deep ones.
            expected += scale * (spread_a / n_a + spread_b / n_b) * n / (n - 1)
            weights += weight
            squared_weights += weight * weight
        # One gene is no evidence: its tail can be long, and as cells have equal totals, it can
        # move all the others by a common factor.
        common = along * along / length
        found -= largest + common
        error = 1 / n_a + 1 / n_b
        discount = min(weights * error / expected, 1.0)
        excess = max(found - expected, 0.0) * discount
        by_chance = squared_weights * error
        in_markers = max(_marker_terms(terms * discount, a, b, n_a, n_b) - common, 0.0)
        distances[step] = max((excess + by_chance) ** 0.5 - by_chance**0.5, in_markers**0.5)
    return distances


@njit(cache=True, nogil=True, error_model="numpy")
def _marker_terms(terms: np.ndarray, a: np.ndarray, b: np.ndarray, n_a: float, n_b: float) -> float:
    """The squared distance in the genes that stand out from all the others, bar the first.

    Over all genes, a small group's few markers drown in its noise. A shallow cell's single count
    looks large, so a gene's term is capped by how unevenly the two sides detect it.
    """
    error = 1 / n_a + 1 / n_b
    bar, found, largest = np.log(len(terms)) * error, 0.0, 0.0
    for gene in np.flatnonzero(terms > bar):
        in_a, in_b = a[DETECTED, gene], b[DETECTED, gene]
        if (in_a / n_a > in_b / n_b) != (a[VALUES, gene] / n_a > b[VALUES, gene] / n_b):
            continue
        deviance = _log_likelihood(in_a, n_a) + _log_likelihood(in_b, n_b)
        deviance -= _log_likelihood(in_a + in_b, n_a + n_b)
        term = max(min(terms[gene], 2 * deviance * error) - bar, 0.0)
        found, largest = found + term, max(largest, term)
    return found - largest


@njit(cache=True, nogil=True)
def _log_likelihood(hits: float, trials: float) -> float:
    share = hits / trials
    return hits * np.log(share) + (trials - hits) * np.log1p(-share) if 0 < share < 1 else 0.0
