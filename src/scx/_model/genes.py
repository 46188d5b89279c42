"""The genes that a model knows, and the scale of their values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._embedding.cells import EmbeddedCells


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
        moments = cells.moments
        detected = np.flatnonzero(moments.cells > 0)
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
