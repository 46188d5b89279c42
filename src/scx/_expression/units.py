"""Take the rounding errors off normalised counts.

An error of one in ten million can swap two neighbours, and so tip a close decision in the tree.
"""

from __future__ import annotations

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def find_units(indptr: np.ndarray, linear: np.ndarray) -> np.ndarray:
    """Each cell's smallest value, if all its values are multiples of that, and otherwise 0."""
    units = np.zeros(len(indptr) - 1, np.float32)
    for cell in range(len(units)):
        values = linear[indptr[cell] : indptr[cell + 1]]
        if len(values) and values.min() > 0:
            counts = values / values.min()
            units[cell] = values.min() * (np.abs(counts - np.rint(counts)) <= 1e-5 * counts).all()
    return units


@njit(cache=True, nogil=True)
def in_units(indptr: np.ndarray, linear: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Whole counts, in the cells that have a unit."""
    counts = linear.copy()
    for cell, unit in enumerate(units):
        if unit > 0:
            for entry in range(np.uint32(indptr[cell]), np.uint32(indptr[cell + 1])):
                counts[entry] = np.rint(linear[entry] / unit)
    return counts
