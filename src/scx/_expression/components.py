"""Principal components of sparse values, as a linear map that new cells can take too."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from .._sparse import as_csr, product, row_sums, with_values

FEW_CELLS = 500
_LEADING_COMPONENTS, _LEADING_WEIGHT = 15, 1.4


@dataclass(frozen=True)
class Projection:
    """``components = (values - mean) @ loadings + origin``."""

    mean: np.ndarray
    loadings: np.ndarray
    origin: np.ndarray

    def __call__(self, values: sparse.csr_matrix) -> np.ndarray:
        return product(values, self.loadings) + (self.origin - self.mean @ self.loadings)

    def lifted(self, height: np.float32) -> Projection:
        """With a last, constant component. Cosines then heed distance from the mean as well."""
        loadings = np.pad(self.loadings, ((0, 0), (0, 1)))
        return Projection(self.mean, loadings, np.append(self.origin, height))


def column_means(values: sparse.csr_matrix) -> np.ndarray:
    sums = np.bincount(values.indices, values.data, values.shape[1])
    return (sums / values.shape[0]).astype(np.float32)


def distances_from(values: sparse.csr_matrix, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's squared, weighted distance from ``mean``."""
    squared = (weights**2).astype(np.float32)
    own = values.data * (values.data - 2 * mean[values.indices]) * squared[values.indices]
    return np.maximum(row_sums(with_values(values, own)) + float(mean**2 @ squared), 1e-12)


def fit_projection(
    values: sparse.csr_matrix,
    weights: np.ndarray,
    n_components: int,
    *,
    iterations: int = 3,
    emphasize: bool = False,
    equal_cells: bool = True,
    ignore: np.ndarray | None = None,
) -> Projection:
    """Subspace iteration on the centred, weighted values, which are never made dense.

    With ``equal_cells`` each cell counts as a unit vector, so that noisy cells do not pull
    the axes their way. ``ignore`` holds orthonormal cell vectors to project out.
    """
    mean, scale = column_means(values), weights.astype(np.float32)[:, None]
    cell_weights = np.ones((values.shape[0], 1), np.float32)
    if equal_cells:
        cell_weights[:, 0] = 1 / np.sqrt(distances_from(values, mean, weights))
    transposed = as_csr(values.T)

    def forward(axes: np.ndarray) -> np.ndarray:
        cells = Projection(mean, axes * scale, np.zeros(width, np.float32))(values)
        return without_ignored(cells) * cell_weights

    def without_ignored(cells: np.ndarray) -> np.ndarray:
        return cells if ignore is None else cells - ignore @ (ignore.T @ cells)

    # A fixed start: the components then depend on neither the seed nor the order of the cells.
    width = min(16 * -(-(n_components + 8) // 16), *values.shape)
    axes = np.random.default_rng(0).standard_normal((values.shape[1], width), np.float32)
    for _ in range(iterations):
        cells = without_ignored(forward(axes) * cell_weights)
        axes = (product(transposed, cells) - np.outer(mean, cells.sum(axis=0))) * scale
        axes = linalg.qr(axes, mode="economic", check_finite=False)[0]
    cells = forward(axes).astype(float)
    variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(cells.T @ cells))
    rotation = rotation[:, :n_components]
    if emphasize:
        rotation = rotation * _emphasis(
            np.maximum(variances[:n_components], 1e-12), values.shape[0]
        )
    axes = axes @ rotation.astype(np.float32)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return Projection(mean, np.ascontiguousarray(axes * scale), np.zeros(axes.shape[1], np.float32))


def _emphasis(variances: np.ndarray, n_cells: int) -> np.ndarray:
    """Favour the leading components, which hold the broad types.

    Where cells are few and even the first barely rises above the last, the many that are noise
    would outvote it, so each is also scaled by its share of signal.
    """
    damping = np.interp(variances[0] / variances[-1], [4, 8], [0.95, 0]) * (n_cells < FEW_CELLS)
    leading = np.where(np.arange(len(variances)) < _LEADING_COMPONENTS, _LEADING_WEIGHT, 1)
    return leading * (1 - damping * variances[-1] / variances)
