"""Order the rows and columns of a table of flows, so that few of them cross."""

from __future__ import annotations

import numpy as np

_RANDOM_STARTS, _MOST_SWEEPS = 12, 10


def crossings(flows: np.ndarray) -> float:
    """The sum, over pairs of flows that cross, of the product of their widths."""
    return float(np.triu(_cost_of_being_above(flows), 1).sum())


def untangle(flows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows keep their order unless another one is better."""
    rng = np.random.default_rng(0)
    starts = [np.arange(len(flows)), _along_main_axis(flows)]
    starts += [rng.permutation(len(flows)) for _ in range(_RANDOM_STARTS)]
    orders = [_improve(flows, rows) for rows in starts]
    return min(orders, key=lambda order: crossings(flows[np.ix_(*order)]))


def _along_main_axis(flows: np.ndarray) -> np.ndarray:
    """By correspondence analysis, which moves whole blocks where single moves would not."""
    # The constant joins blocks that share no cell.
    joined = flows + 1e-7 * flows.mean()
    scales = np.sqrt(joined.sum(axis=1, keepdims=True))
    axes = np.linalg.svd(joined / scales / np.sqrt(joined.sum(axis=0)), full_matrices=False)[0]
    return np.argsort((axes / scales)[:, :2][:, -1], kind="stable")


def _improve(flows: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, least = np.argsort(flows[rows].argmax(axis=0), kind="stable"), np.inf
    for _ in range(_MOST_SWEEPS):
        columns = _sift(flows[rows].T, columns)
        rows = _sift(flows[:, columns], rows)
        if (count := crossings(flows[np.ix_(rows, columns)])) >= least:
            break
        least = count
    return rows, columns


def _sift(flows: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Move each row in turn to the place where it crosses least."""
    above = _cost_of_being_above(flows)
    for row in order.copy():
        others, now = order[order != row], np.flatnonzero(order == row)[0]
        costs = np.r_[0, np.cumsum(above[others, row] - above[row, others])]
        if costs.min() < costs[now]:
            order = np.insert(others, costs.argmin(), row)
    return order


def _cost_of_being_above(flows: np.ndarray) -> np.ndarray:
    """Rows by rows: the crossings between the two, with the first above the second."""
    return flows @ (np.cumsum(flows, axis=1, dtype=float) - flows).T
