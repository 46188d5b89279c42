"""What a reference keeps of its cells: each group's mean, and some cells as examples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._embedding.cells import EmbeddedCells
from .._embedding.sampling import balanced_sample
from .._expression.matrix import Expression
from .._model.genes import ModelGenes
from .._sparse import as_csr, group_sums
from .surprise import Expectation, count_units

N_EXAMPLES = 1500


@dataclass(frozen=True)
class Examples:
    """Log-normalised cells, as compact CSR arrays over all the model's genes.

    Of the genes that do not vary between cells, only the surprising values are kept.
    """

    indptr: np.ndarray
    indices: np.ndarray
    logged: np.ndarray
    groups: np.ndarray
    #: From before any value was dropped: by cell, and by gene the share of cells that detect it.
    units: np.ndarray
    detected: np.ndarray
    detection: np.ndarray

    def matrix(self) -> sparse.csr_matrix:
        arrays = (self.logged.astype(np.float32), self.indices.astype(np.int32), self.indptr)
        return as_csr(sparse.csr_matrix(arrays, (len(self.groups), len(self.detection))))


@dataclass(frozen=True)
class Profiles:
    """The groups are a fit's leaves, or curated types."""

    #: The places, among the model's genes, of those that vary.
    varying: np.ndarray
    #: Groups by varying genes: mean log-normalised expression, over ``counted`` cells.
    means: np.ndarray
    counted: np.ndarray
    sizes: np.ndarray
    examples: Examples

    @classmethod
    def of(
        cls,
        cells: EmbeddedCells,
        genes: ModelGenes,
        expression: Expression,
        groups: np.ndarray,
        sizes: np.ndarray,
    ) -> Profiles:
        """``expression`` holds the cells in all the model's genes; ``groups`` are the sample's."""
        weighted = np.flatnonzero(genes.importance)
        counted = np.bincount(groups, minlength=len(sizes))
        sums = group_sums(cells.sample_logged, groups, len(sizes))[:, weighted]
        means = (sums / np.maximum(counted, 1)[:, None]).astype(np.float32)
        some = balanced_sample(groups, N_EXAMPLES)
        varying = genes.chosen[weighted]
        examples = _examples(
            expression.of_cells(cells.sample[some]), groups[some], genes, varying, len(groups)
        )
        return cls(varying, means, counted, sizes, examples)


def overall_expectation(genes: ModelGenes, n_groups: int, n_cells: int) -> Expectation:
    """The same for every group: each gene's mean over the reference."""
    levels = np.tile((genes.shares * genes.target_sum).astype(np.float32), (n_groups, 1))
    return Expectation(levels, np.full(levels.shape, 1 / n_cells, np.float32))


def _examples(
    expression: Expression,
    groups: np.ndarray,
    genes: ModelGenes,
    varying: np.ndarray,
    n_cells: int,
) -> Examples:
    n_genes, overall = expression.n_genes, overall_expectation(genes, 1, n_cells)
    varies = np.zeros(n_genes, bool)
    varies[varying] = True

    def compact(logged: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
        units, everyone = count_units(logged), np.ones(logged.shape[0], bool)
        surprises = overall.surprising(logged, units, np.zeros(len(units), int), everyone)
        kept = np.flatnonzero(varies.take(logged.indices) | (surprises.data > 0))
        return (
            np.diff(kept.searchsorted(logged.indptr)),
            logged.indices.take(kept).astype(np.min_scalar_type(n_genes)),
            logged.data.take(kept).astype(np.float16),
            units,
            np.diff(logged.indptr),
            np.bincount(logged.indices, minlength=n_genes)[None],
        )

    parts = map(np.concatenate, zip(*expression.map(compact), strict=True))
    lengths, indices, logged, units, detected, detections = parts
    return Examples(
        indptr=np.r_[0, lengths.cumsum()].astype(np.int32),
        indices=indices,
        logged=logged,
        groups=groups.astype(np.int32),
        units=units,
        detected=detected,
        detection=(detections.sum(axis=0) / len(groups)).astype(np.float32),
    )
