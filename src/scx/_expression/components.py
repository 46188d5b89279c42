"""Principal components of sparse values, as a linear map that new cells can take too."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from scipy import linalg, sparse

from .._products import product, transposed_product
from .._sparse import column_moments
from .._threads import blocks, thread_map

# The edge of the noise is an estimate, so a component under it keeps this much of its weight.
_DOUBTFUL_WEIGHT = 0.1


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


def distances_from(values: sparse.csr_matrix, mean: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's squared, weighted distance from ``mean``."""
    squared = (weights**2).astype(np.float32)

    def of_rows(rows: slice) -> np.ndarray:
        indptr = values.indptr[rows.start : rows.stop + 1]
        return _beyond_zero(indptr, values.indices, values.data, 2 * mean, squared)

    own = np.concatenate(list(thread_map(of_rows, blocks(values.shape[0], 2048))))
    return np.maximum(own + float(mean**2 @ squared), 1e-12)


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _beyond_zero(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    twice: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """What each row's entries add to the distance that a row of zeros has."""
    added = np.empty(len(indptr) - 1)
    for row in range(len(added)):
        total = 0.0
        for entry in range(np.uint32(indptr[row]), np.uint32(indptr[row + 1])):
            gene = np.uint32(indices[entry])
            total += data[entry] * (data[entry] - twice[gene]) * weights[gene]
        added[row] = total
    return added


@dataclass(frozen=True)
class Axes:
    """Principal axes of the weighted genes."""

    mean: np.ndarray
    #: Genes by components, orthonormal.
    vectors: np.ndarray
    #: Each one's share of the variance, and the most that independent genes would give.
    shares: np.ndarray
    noise_edge: float

    @property
    def signal(self) -> np.ndarray:
        """How much of each component's variance is beyond noise. It is negative under the edge."""
        return 1 - self.noise_edge / self.shares

    def emphasis(self) -> np.ndarray:
        """A scale for each component, or the many that are noise would outvote the signal."""
        last = self.shares[-1]
        # However faint the data, two components stay, to find neighbours in.
        edge = min(max(self.noise_edge, last), self.shares[:3].min())
        signal = np.maximum(1 - edge / self.shares, _DOUBTFUL_WEIGHT * (1 - last / self.shares))
        return np.sqrt(signal + 1e-6)

    def projection(self, weights: np.ndarray, scales: np.ndarray | float = 1) -> Projection:
        loadings = np.ascontiguousarray(self.vectors * scales * weights[:, None], np.float32)
        return Projection(self.mean, loadings, np.zeros(loadings.shape[1], np.float32))


def fit_projection(
    values: sparse.csr_matrix, weights: np.ndarray, n_components: int, **options: Any
) -> Projection:
    """Onto the axes of :func:`find_axes`, unscaled."""
    return find_axes(values, weights, n_components, **options).projection(weights)


def find_axes(
    values: sparse.csr_matrix,
    weights: np.ndarray,
    n_components: int,
    *,
    iterations: int = 3,
    equal_cells: bool = True,
    ignore: np.ndarray | None = None,
    known: np.ndarray | None = None,
) -> Axes:
    """Subspace iteration on the centred, weighted values, which are never made dense.

    With ``equal_cells`` each cell counts as a unit vector, so that noisy cells do not pull the
    axes their way. Orthonormal vectors over cells in ``ignore``, and over genes in ``known``, are
    projected out.
    """
    (mean, squares), scale = column_moments(values), weights.astype(np.float32)[:, None]
    n_cells, distances = values.shape[0], distances_from(values, mean, weights)
    cell_weights = 1 / np.sqrt(distances if equal_cells else np.full(n_cells, distances.mean()))
    cell_weights = cell_weights.astype(np.float32)[:, None]

    def forward(axes: np.ndarray) -> np.ndarray:
        cells = Projection(mean, axes * scale, np.zeros(width, np.float32))(values)
        return _without(cells, ignore) * cell_weights

    # A fixed start: the components then depend on neither the seed nor the order of the cells.
    width = min(16 * -(-(n_components + 8) // 16), *values.shape)
    axes = np.random.default_rng(0).standard_normal((values.shape[1], width), np.float32)
    axes = _without(axes, known)
    for iteration in range(iterations):
        cells = _without(forward(axes) * cell_weights, ignore)
        moved = (transposed_product(values, cells) - np.outer(mean, cells.sum(axis=0))) * scale
        if iteration:
            # A shift by half the least variance widens the lead of the axes that are sought.
            moved -= axes * (np.linalg.eigvalsh(axes.T @ moved)[0] / 2)
        axes = _orthonormal(_without(moved, known))
    cells = forward(axes).astype(float)
    variances, rotation = (part[..., ::-1] for part in np.linalg.eigh(cells.T @ cells))
    axes = axes @ rotation[:, :n_components].astype(np.float32)
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    shares = np.maximum(variances[:n_components] / n_cells, 1e-12)
    gene_variances = np.maximum(squares - mean**2, 1e-12) * weights**2
    return Axes(mean, axes, shares, _noise_edge(shares, gene_variances, n_cells))


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Through their products with each other, which is several times quicker than a QR."""
    wide = vectors.astype(float)
    lengths, turn = np.linalg.eigh(wide.T @ wide)
    if lengths[0] <= 1e-9 * lengths[-1]:
        # The data have fewer dimensions than that, and only a QR fills in the rest.
        return linalg.qr(vectors, mode="economic", check_finite=False)[0]
    return (wide @ (turn / np.sqrt(lengths))).astype(np.float32)


def _without(vectors: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    return vectors if basis is None else vectors - basis @ (basis.T @ vectors)


def _noise_edge(shares: np.ndarray, gene_variances: np.ndarray, n_cells: int) -> float:
    """The largest share of the variance that a component of independent genes would have.

    This is the edge of the Marchenko-Pastur law, for what the components' ``shares`` leave over.
    """
    noise = min((1 - shares.sum()) / max(1 - len(shares) / n_cells, 0.01), 1)
    return noise * (n_cells**-0.5 + np.linalg.norm(gene_variances) / gene_variances.sum()) ** 2
