"""Compiled draw/merge steps over the non-zero entries of a CSR matrix.

A row holds a cell's views side by side, each scaled by its weight. That changes
every cluster's gain by the same constant, so the kernel needs no notion of views.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from .lanes import LANES, sum_gains

# Gains are float32 sums. A cell moves only for more than their rounding error,
# so the objective cannot fall.
MIN_GAIN = 1e-5
_FLUSH_EVERY = 256


@njit(cache=True, nogil=True, inline="always")
def _size_gain(size: float) -> float:
    """f(size + 1) - f(size)."""
    return np.log(size + 1.0) + size * np.log1p(1.0 / size) if size > 0 else 0.0


@njit(cache=True, nogil=True)
def _cell_gains(
    columns: np.ndarray,
    shares: np.ndarray,
    lanes: np.ndarray,
    own: int,
    gains: np.ndarray,
    partial: np.ndarray,
    drawn: np.ndarray,
) -> None:
    """Fill ``gains`` with the views' part of the gain, for a cell drawn out of ``own``."""
    gains[:] = 0.0
    for block in range(len(lanes)):
        for lane in range(LANES):
            drawn[lane] = block * LANES + lane == own
        for start in range(0, len(columns), _FLUSH_EVERY):
            stop = min(start + _FLUSH_EVERY, len(columns))
            sum_gains(partial, lanes[block], drawn, columns, shares, start, stop)
            for lane in range(LANES):
                gains[block * LANES + lane] += partial[lane]


@njit(cache=True, nogil=True)
def draw_and_merge(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    cells: np.ndarray,
    size_weight: float,
    labels: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
    lanes: np.ndarray,
    margins: np.ndarray,
) -> int:
    """Move each of ``cells`` in turn to its best cluster, and count the moves.

    ``lanes`` mirrors ``sums`` in float32 blocks of eight clusters. ``margins`` receives each
    cell's lead over its second-best cluster.
    """
    gains = np.empty(lanes.shape[0] * LANES)
    partial, drawn = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    moves = 0
    for cell in cells:
        own = labels[cell]
        if sizes[own] == 1:
            margins[cell] = np.inf
            continue
        columns = indices[indptr[cell] : indptr[cell + 1]]
        shares = data[indptr[cell] : indptr[cell + 1]]
        _cell_gains(columns, shares, lanes, own, gains, partial, drawn)
        stay = gains[own] - size_weight * _size_gain(sizes[own] - 1.0)
        rival, rival_gain = own, -np.inf
        for cluster in range(len(sizes)):
            if cluster != own:
                gain = gains[cluster] - size_weight * _size_gain(float(sizes[cluster]))
                if gain > rival_gain:
                    rival, rival_gain = cluster, gain
        margins[cell] = abs(stay - rival_gain)
        if rival_gain > stay + MIN_GAIN:
            for cluster, sign in ((own, -1), (rival, 1)):
                total, mirror = sums[cluster], lanes[cluster // LANES, :, cluster % LANES]
                for entry in range(len(columns)):
                    column = np.uint32(columns[entry])
                    total[column] += sign * np.float64(shares[entry])
                    mirror[column] = total[column]
                sizes[cluster] += sign
            labels[cell] = rival
            moves += 1
    return moves


@njit(cache=True, nogil=True)
def score_cells(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    size_weight: float,
    sizes: np.ndarray,
    lanes: np.ndarray,
) -> np.ndarray:
    """The gain of merging each outside cell into each cluster."""
    scores = np.empty((len(indptr) - 1, len(sizes)))
    gains = np.empty(lanes.shape[0] * LANES)
    partial, drawn = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for cell in range(len(scores)):
        start, stop = indptr[cell], indptr[cell + 1]
        _cell_gains(
            indices[start:stop], data[start:stop], lanes, np.int64(-1), gains, partial, drawn
        )
        for cluster in range(len(sizes)):
            scores[cell, cluster] = gains[cluster] - size_weight * _size_gain(float(sizes[cluster]))
    return scores
