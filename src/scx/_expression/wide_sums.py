"""Sums by group and gene, where there can be more of them than values in the matrix."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from .matrix import Expression

# Values for each sum. With more, a task's own array of sums costs little beside its chunks.
_FEW = 4


def sum_wide(
    expression: Expression, add: Callable[..., None], shape: tuple[int, ...], codes: np.ndarray
) -> np.ndarray:
    """As :meth:`Expression.sum`, but the chunks of a small matrix all go into one array."""
    if expression.detected.sum() > _FEW * prod(shape):
        return expression.sum(add, shape, codes)
    sums = np.zeros(shape)
    for chunk, own in expression.map(lambda *given: given, codes):
        add(chunk, own, sums)
    return sums
