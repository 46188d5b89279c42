"""The components that the default network starts from."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._embedding.cells import EmbeddedCells
from .._expression.components import Projection
from .._products import product
from .._sparse import normalize_rows

_SHRINKAGE = 0.1


def whitened(cells: EmbeddedCells) -> EmbeddedCells:
    """Rescaled so that a cell differs from its neighbours equally in every direction.

    Depth and the cell cycle then count for less, and the faint axes of small types for more.
    """
    points = cells.components[cells.sample, :-1]
    residuals = (points - product(normalize_rows(cells.edges), points)).astype(float)
    variances, axes = np.linalg.eigh(residuals.T @ residuals)
    variances += _SHRINKAGE * variances.mean() + 1e-12
    mapping = np.eye(points.shape[1] + 1, dtype=np.float32)
    mapping[:-1, :-1] = axes * np.sqrt(variances.mean() / variances) @ axes.T
    # The constant last component keeps its proportion to the others.
    before, after = (np.linalg.norm(x, axis=1) for x in (points, points @ mapping[:-1, :-1]))
    mapping[-1, -1] = (np.median(after) + 1e-12) / (np.median(before) + 1e-12)
    old = cells.projection
    return replace(
        cells,
        projection=Projection(old.mean, old.loadings @ mapping, old.origin @ mapping),
        components=cells.components @ mapping,
        offsets=None if cells.offsets is None else cells.offsets @ mapping,
    )
