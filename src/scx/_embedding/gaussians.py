"""Groups of cells as Gaussians that share one covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numba import njit

from .._graph.communities import relabel
from .._sparse import dense_group_sums
from .._threads import blocks, thread_map

_SHRINKAGE = 0.1
_ROUNDS = 4


@dataclass(frozen=True)
class Gaussians:
    sizes: np.ndarray
    centres: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(
        cls, points: np.ndarray, groups: np.ndarray, scatter: np.ndarray | None = None
    ) -> Gaussians:
        """``scatter`` is ``points.T @ points``, for a caller that has it."""
        sizes, sums = np.bincount(groups), dense_group_sums(points, groups)
        centres = sums / np.maximum(sizes, 1)[:, None]
        within = (scatter_of(points) if scatter is None else scatter) - sums.T @ centres
        # The floor is above the rounding of the sums, for groups of identical cells.
        ridge = _SHRINKAGE * np.trace(within) / len(within) + 1e-5 * len(points)
        return cls(
            sizes, centres, len(points) * np.linalg.inv(within + ridge * np.eye(len(within)))
        )

    def likeliest(
        self, points: np.ndarray, parents: tuple[np.ndarray, np.ndarray] | None = None
    ) -> np.ndarray:
        """Each point's group. ``parents``, of the points and of the groups, must then match."""
        slopes = self.centres @ self.precision
        with np.errstate(divide="ignore"):
            offsets = np.log(self.sizes) - (slopes * self.centres).sum(axis=1) / 2
        slopes, offsets = slopes.astype(np.float32), offsets.astype(np.float32)
        if parents is not None:
            order = np.argsort(parents[1][: len(offsets)], kind="stable")
            bounds = parents[1][order].searchsorted(np.arange(parents[0].max(initial=0) + 2))
            return order[_best_child(points, parents[0], bounds, slopes[order], offsets[order])]
        parts = [points[part] for part in blocks(max(len(points), 1), 1024)]
        return np.concatenate(list(thread_map(lambda p: _best(p @ slopes.T, offsets), parts)))


@njit(cache=True, nogil=True)
def _best(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    best = np.zeros(len(scores), np.int64)
    for point in range(len(scores)):
        highest = np.float32(-np.inf)
        for group in range(len(offsets)):
            score = scores[point, group] + offsets[group]
            if score > highest:
                best[point], highest = group, score
    return best


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _best_child(
    points: np.ndarray,
    parents: np.ndarray,
    bounds: np.ndarray,
    slopes: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """The groups of a parent lie between two of the ``bounds``."""
    best = bounds[parents]
    for point, parent in enumerate(parents):
        highest = np.float32(-np.inf)
        for group in range(bounds[parent], bounds[parent + 1]):
            score = np.float32(0)
            for axis in range(points.shape[1]):
                score += points[point, axis] * slopes[group, axis]
            if score + offsets[group] > highest:
                best[point], highest = group, score + offsets[group]
    return best


def scatter_of(points: np.ndarray) -> np.ndarray:
    points = points.astype(float)
    return points.T @ points


def refine(
    points: np.ndarray, groups: np.ndarray, scatter: np.ndarray, at_least: int = 1
) -> np.ndarray:
    """Move cells to their likeliest groups, unless that would leave fewer than ``at_least``."""
    for _ in range(_ROUNDS):
        moved = relabel(Gaussians.of(points, groups, scatter).likeliest(points))
        if moved.max() + 1 < at_least:
            break
        groups = moved
    return groups
