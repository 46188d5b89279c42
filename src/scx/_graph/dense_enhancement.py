"""Network Enhancement as published: quadratic in memory and cubic in time."""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from .._sparse import as_csr, row_sums
from .._threads import blocks, threaded_blas
from .enhancement import DIFFUSION, kept_per_row, transition_factors
from .neighbors import Neighbors, strongest


def correlations(values: sparse.csr_matrix) -> np.ndarray:
    """Pearson correlation between cells, with a zero diagonal."""
    n_cells, n_genes = values.shape
    means = (row_sums(values) / n_genes).astype(np.float32)[:, None]
    products = np.zeros((n_cells, n_cells), np.float32)
    by_gene = values.tocsc()
    with threaded_blas():
        for genes in blocks(n_genes, 2048):
            centred = by_gene[:, genes].toarray() - means
            products += centred @ centred.T
    norms = np.sqrt(np.maximum(products.diagonal(), 1e-20))
    products /= norms
    products /= norms[:, None]
    np.fill_diagonal(products, 0)
    return products


def enhance(similarities: np.ndarray) -> np.ndarray:
    """The enhanced network E of the similarities C."""
    n = len(similarities)
    sums = np.maximum(np.abs(similarities).sum(axis=1, keepdims=True), 1e-20)
    scaled = similarities * (1 / sums + 1 / sums.T) / 2
    largest = strongest(np.abs(scaled), kept_per_row(n))
    steps, back = transition_factors(largest.matrix(np.take_along_axis(scaled, largest.indices, 1)))
    del scaled
    transition = as_csr(steps @ back).astype(float).toarray()
    with threaded_blas():
        system = -DIFFUSION * (transition @ transition @ transition)
        system[np.diag_indices(n)] += 1
        diffused = linalg.solve(
            system, transition, assume_a="pos", overwrite_a=True, overwrite_b=True
        )
    diffused *= 1 - DIFFUSION
    diffused *= sums / np.maximum(1 - diffused.diagonal()[:, None], 1e-12)
    np.fill_diagonal(diffused, 0)
    np.maximum(diffused, 0, out=diffused)
    return (diffused + diffused.T) / 2


def masked_neighbors(similarities: np.ndarray, enhanced: np.ndarray | None, k: int) -> Neighbors:
    """The ``k`` most similar cells among those that ``enhanced`` keeps."""
    n = len(similarities)
    # Masked cells rank below every kept one, and only fill a list that would be short.
    ranked = similarities if enhanced is None else similarities - 3 * ~_kept(enhanced)
    chosen = strongest(ranked, min(k, n - 1)).indices
    return Neighbors(chosen, np.take_along_axis(similarities, chosen, 1))


def _kept(enhanced: np.ndarray) -> np.ndarray:
    enhanced = enhanced.astype(np.float32)
    np.fill_diagonal(enhanced, enhanced.max(axis=1))
    n = len(enhanced)
    m = int(np.clip(round(n * np.mean(enhanced > _threshold(enhanced))), 1, n))
    return enhanced > np.partition(enhanced, n - m, axis=1)[:, [n - m]]


def _threshold(enhanced: np.ndarray) -> float:
    """The first valley of the histogram, or else its last steep fall."""
    counts, edges = np.histogram(enhanced[enhanced <= np.quantile(enhanced, 0.98)], 100)
    centres = (edges[1:20] + edges[2:21]) / 2
    before, here, after = counts[:19], counts[1:20], counts[2:21]
    valleys, falls = centres[(here < before) & (here < after)], centres[here < before / 2]
    return float(valleys[0] if len(valleys) else falls[-1] if len(falls) else 0.3)
