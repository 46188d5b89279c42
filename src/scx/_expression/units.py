"""Take the rounding errors off counts that were normalised or logged.

An error of one in ten million can swap two neighbours, and so tip a close decision in the tree.
"""

from __future__ import annotations

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def find_units(indptr: np.ndarray, linear: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each cell's size of one count, or 0. Where it shows, the cell's total is made exact in place.

    It is the cell's smallest value, or 1 where the counts were never scaled.
    """
    units, one = np.zeros(len(totals), np.float32), np.float32(1)
    for cell in np.flatnonzero(totals):
        values = linear[indptr[cell] : indptr[cell + 1]]
        smallest = values.min()
        unit, other = (one, smallest) if smallest < 1.5 else (smallest, one)
        counts = _total_if_whole(values, unit)
        if not counts:
            unit, counts = other, _total_if_whole(values, other)
        if counts:
            units[cell], totals[cell] = unit, counts * unit
    return units


@njit(cache=True, nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _total_if_whole(values: np.ndarray, unit: np.float32) -> float:
    """In counts, or 0 unless every value is a multiple of ``unit``."""
    total, are_whole = 0.0, unit > 0
    for entry in range(len(values)):
        count = values[entry] / unit
        are_whole &= abs(count - np.rint(count)) <= np.float32(1e-5) * count
        total += np.rint(count)
    return total if are_whole else 0.0


@njit(cache=True, nogil=True)
def in_units(indptr: np.ndarray, linear: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Whole counts, in the cells that have a unit."""
    counts = linear.copy()
    for cell, unit in enumerate(units):
        if unit > 0:
            for entry in range(np.uint32(indptr[cell]), np.uint32(indptr[cell + 1])):
                counts[entry] = np.rint(linear[entry] / unit)
    return counts
