"""The genes that a model knows, and the scale of their values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._embedding.cells import EmbeddedCells
from .._expression.components import Projection
from .._sparse import as_csr, select_columns


@dataclass(frozen=True)
class ModelGenes:
    #: Every detected gene, with its share of a cell's total.
    names: np.ndarray
    shares: np.ndarray
    #: Which of them the user allowed, or None for all.
    candidates: np.ndarray | None
    #: The places in ``names`` of the genes in use, and each one's part in the model's variance.
    chosen: np.ndarray
    importance: np.ndarray
    target_sum: float
    typical_total: float

    @classmethod
    def of(
        cls, cells: EmbeddedCells, names: np.ndarray, candidates: np.ndarray | None
    ) -> ModelGenes:
        """``names`` and ``candidates`` describe all the genes that were read."""
        moments, detected = cells.moments, cells.detected_genes
        means = moments.linear_mean[detected]
        return cls(
            names=names[detected],
            shares=(means / means.sum()).astype(np.float32),
            candidates=None if candidates is None else candidates[detected],
            chosen=np.searchsorted(detected, cells.genes),
            importance=(cells.weights**2 * moments.variance[cells.genes]).astype(np.float32),
            target_sum=float(cells.expression.target_sum),
            typical_total=float(cells.expression.typical_total),
        )

    def share_of_model(self, present: np.ndarray) -> float:
        """The share of the model's variance that the genes marked ``present`` carry."""
        return float(self.importance[present[self.chosen]].sum() / self.importance.sum())

    def chosen_reader(
        self, present: np.ndarray, mean: np.ndarray
    ) -> tuple[Callable[[sparse.csr_matrix], sparse.csr_matrix], np.ndarray]:
        """A map from the ``present`` genes to the chosen, and the ``mean`` of those missing.

        Taken at their mean, missing genes move a cell nowhere.
        """
        places, width = np.flatnonzero(present[self.chosen]), len(self.chosen)
        columns = np.flatnonzero(present).searchsorted(self.chosen[places])

        def widen(logged: sparse.csr_matrix) -> sparse.csr_matrix:
            chunk = select_columns(logged, columns)
            arrays = (chunk.data, places[chunk.indices], chunk.indptr)
            return as_csr(sparse.csr_matrix(arrays, (chunk.shape[0], width)))

        return widen, np.where(present[self.chosen], 0, mean)

    def projector(
        self, projection: Projection, present: np.ndarray
    ) -> Callable[[sparse.csr_matrix], np.ndarray]:
        """A map from the ``present`` genes to the components."""
        widen, filler = self.chosen_reader(present, projection.mean)
        shift = filler @ projection.loadings
        return lambda logged: projection(widen(logged)) + shift
