"""What the rest of the tree says about a split: whether it parts types, or states of one type."""

from __future__ import annotations

import numpy as np

from .._graph.neighbors import unit_rows
from .groups import DETECTED, VALUES, mean_profiles
from .tree import Tree

_MARKERS = 10
# Added to the shares of cells that detect a gene, and to the markers' mean score.
_RARE_GENE, _NO_MARKERS = 0.03, 0.1


def relatives(tree: Tree, sizes: np.ndarray, genes: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """The shared markers and the echo of some ``splits``, from the sums of the tree's nodes."""
    nodes, overall = tree.n_leaves + splits, genes[-1] / sizes[-1]
    first, second = (mean_profiles(genes[n], sizes[n], overall) for n in tree.merges[splits].T)
    others = mean_profiles(genes[-1] - genes[nodes], sizes[-1] - sizes[nodes], overall)
    inside = tree.totals(np.eye(tree.n_leaves, dtype=np.float32))[nodes]
    overlaps = inside @ inside.T
    is_above = (overlaps > 0) & (overlaps < overlaps.diagonal())

    shared = _shared_markers(np.minimum(first[:, DETECTED], second[:, DETECTED]), others)
    # Inside a type the other cells have its markers too, so a split keeps part of the score above.
    # The cap is for foreign cells, against which every gene is a marker.
    inherited = np.minimum(shared, 1) * np.sqrt(sizes[nodes, None] / sizes[nodes])
    shared = np.maximum(shared, inherited.max(axis=1, where=is_above, initial=0))
    # Nothing lies outside the top split, so nothing is known of its markers.
    shared[sizes[nodes] == sizes[-1]] = 1

    levels = np.log1p(genes[nodes, VALUES] / sizes[nodes, None].astype(np.float32))
    likeness = _likeness(np.log1p(first[:, VALUES]) - np.log1p(second[:, VALUES]), levels)
    # A donor, stress or the cell cycle divides many types in the same way. A difference that a
    # split higher up has shown is one between lineages.
    elsewhere, above = (likeness.max(axis=1, where=w, initial=0) for w in (overlaps == 0, is_above))
    return np.column_stack([np.log(shared), elsewhere - above])


def _shared_markers(on_both_sides: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The score of the best genes that both sides detect and other cells do not.

    Two groups that have a set of markers in common are likely to be one type.
    """
    ratios = (on_both_sides + _RARE_GENE) / (others[:, DETECTED] + _RARE_GENE)
    count = min(_MARKERS, ratios.shape[1])
    best = np.partition(on_both_sides * np.log(ratios), -count, axis=1)[:, -count:]
    return np.maximum(best.mean(axis=1), 0) + _NO_MARKERS


def _likeness(steps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Splits by splits: how far they change the same genes, whichever side is up."""
    # A step along the genes' own levels is one of depth.
    levels = unit_rows(levels)
    steps = unit_rows(steps - levels * (steps * levels).sum(axis=1, keepdims=True))
    return np.abs(steps @ steps.T)
