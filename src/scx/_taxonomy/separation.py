"""How far apart two groups of leaves lie, against their own spread."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._embedding.gaussians import Gaussians
from .._sparse import one_hot

#: A gap is wider than this. An even gradient gives the square root of 3, wherever it is cut.
GAP = 2.5


@dataclass(frozen=True)
class Separations:
    directions: np.ndarray
    leaves: np.ndarray
    gaussians: Gaussians

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The distance between two sides, over the sum of their standard deviations along it.

        ``first`` and ``second`` are pairs by leaves, and mark the leaves of each side.
        """
        sides = np.stack([first, second])
        sizes = sides @ self.gaussians.sizes
        centres = (sides * self.gaussians.sizes) @ self.gaussians.centres / sizes[..., None]
        axes = (centres[0] - centres[1]) @ self.gaussians.precision
        means = (centres * axes).sum(axis=2)
        squares = one_hot(self.leaves).T @ (self.directions @ axes.T.astype(np.float32)) ** 2
        variances = (sides * squares.T).sum(axis=2) / sizes - means**2
        # The centres of small groups differ by their errors alone.
        distances = means[0] - means[1] - axes.shape[1] * (1 / sizes).sum(axis=0)
        return np.maximum(distances, 0) / np.sqrt(np.maximum(variances, 1e-9)).sum(axis=0)
