"""Groups of cells that stand apart in one measure."""

from __future__ import annotations

import numpy as np

#: The distance between two groups over the sum of their deviations. The two halves of a bell
#: curve reach 1.3, and those of an even spread 1.7.
_APART = 2.5


def groups_between_gaps(measure: np.ndarray, smallest: int, depth: int = 2) -> list[np.ndarray]:
    """The ascending places of each group, of ``smallest`` or more cells unless there is one."""
    count, order = len(measure), np.argsort(measure)
    if not depth or count < 2 * smallest:
        return [np.arange(count)]
    ordered, below = measure[order] - measure.mean(dtype=float), np.arange(1, count)
    sums, squares = np.cumsum(ordered, dtype=float), np.cumsum(ordered**2, dtype=float)
    low, high = sums[:-1] / below, (sums[-1] - sums[:-1]) / (count - below)
    variances = squares[:-1] / below - low**2, (squares[-1] - squares[:-1]) / below[::-1] - high**2
    apart = (high - low) / (np.sqrt(np.maximum(variances, 0)).sum(axis=0) + 1e-3)
    allowed = (apart >= _APART) & (np.minimum(below, count - below) >= smallest)
    if not allowed.any():
        return [np.arange(count)]
    cut = 1 + int(np.where(allowed, np.diff(ordered), -1).argmax())
    sides = np.sort(order[:cut]), np.sort(order[cut:])
    return [
        side[group]
        for side in sides
        for group in groups_between_gaps(measure[side], smallest, depth - 1)
    ]
