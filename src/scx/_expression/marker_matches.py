"""How well each name's marker genes fit each cluster."""

from __future__ import annotations

import numpy as np
from scipy.special import expit

#: Levels: a marker must be doubled to count in full, even if no cluster raises it that much.
_UNCHANGED, _DOUBLED = 1 / 2, 2 / 3
#: A gene with no counts has a boundless fold change, and would veto a list of any length.
_ABSENT = 0.01


def match_markers(
    fold_changes: np.ndarray, markers: np.ndarray, min_lead: float
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters by names: the match, from 0 to 1, and whether no other name clearly beats it.

    ``fold_changes`` are clusters by genes, in log2, and ``markers`` are names by genes.
    """
    # A cluster's level over its own plus the rest's. Beyond a few-fold rise, more says little.
    levels = np.maximum(expit(np.log(2) * fold_changes), _ABSENT)
    matches, at_home = np.zeros((2, len(levels), len(markers)))
    for name in np.flatnonzero(markers.any(axis=1)):
        own = levels[:, markers[name]]
        matches[:, name] = _against(own, np.maximum(own.max(axis=0), _DOUBLED))
        at_home[:, name] = _against(own, np.maximum(own[matches[:, name].argmax()], _UNCHANGED))
    close = _leading(matches, min_lead)
    # Of close names, one that fits another cluster much better gives way. That lets a gene such as
    # S100A4, which monocytes have most of, tell memory from naive T cells.
    return matches, _leading(np.where(close, at_home, -np.inf), min_lead)


def _against(levels: np.ndarray, full: np.ndarray) -> np.ndarray:
    """The geometric mean over markers, so that one cannot make up for the lack of another."""
    return np.exp(np.log(np.minimum(levels / full, 1)).mean(axis=1))


def _leading(scores: np.ndarray, min_lead: float) -> np.ndarray:
    return scores >= scores.max(axis=1, keepdims=True) - min_lead
