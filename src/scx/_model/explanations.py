"""What a model needs in order to explain its cells, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from .._products import product
from .._sparse import as_csr, one_hot

Baseline = Literal["mean", "zero"]


@dataclass(frozen=True)
class CellsToExplain:
    """Some fitted cells, with the neighbours that their scores depend on."""

    leaves: np.ndarray
    embedding: np.ndarray
    #: Cells by nodes, as rows of ``logged`` and ``context``. Node 0 is the cell, and -1 is padding.
    nodes: np.ndarray
    #: Log-normalised expression of the model's chosen genes.
    logged: sparse.csr_matrix
    context: np.ndarray


@dataclass(frozen=True)
class CellMargin:
    """One cell's lead over a rival group, split into parts."""

    rival: int
    unit: str
    #: Per chosen gene: through the cell's own expression, and through its neighbours'.
    own: np.ndarray
    neighbors: np.ndarray
    #: Parts that belong to no gene: name, and whether the neighbours are their source.
    other: dict[str, tuple[float, bool]]
    #: The value at which a gene adds nothing. Below it, a gene counts by its absence.
    neutral: np.ndarray | float = 0.0


def runner_up(scores: np.ndarray, own: int) -> int:
    return int(np.argmax(np.where(np.arange(len(scores)) == own, -np.inf, scores)))


@dataclass(frozen=True)
class Attributions:
    """Everything needed to multiply path gradients back into genes."""

    cells: CellsToExplain
    #: Cells by nodes by the first layer's outputs, which ``gene_weights`` map the genes to.
    gradients: np.ndarray
    gene_weights: np.ndarray
    baseline: np.ndarray
    baseline_scores: np.ndarray

    def total(self, cells: np.ndarray | list[int], nodes: slice = slice(None)) -> np.ndarray:
        """Each gene's attribution, summed over ``cells`` and over that part of their nodes."""
        rows = self.cells.nodes[cells][:, nodes].ravel()
        gradients = self.gradients[cells][:, nodes].reshape(len(rows), self.gradients.shape[2])
        used, local = np.unique(rows[rows >= 0], return_inverse=True)
        if not len(used):
            return np.zeros(len(self.baseline))
        gradients = one_hot(local).T @ gradients[rows >= 0]
        moved = product(as_csr(self.cells.logged[used].T), gradients) - np.outer(
            self.baseline, gradients.sum(axis=0)
        )
        return (moved * self.gene_weights).sum(axis=1, dtype=float)

    def per_group(self, groups: np.ndarray) -> np.ndarray:
        """Groups by genes: the mean over each group's cells."""
        members = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
        return np.stack([self.total(cells) / len(cells) for cells in members])

    def per_cell(self, genes: np.ndarray) -> np.ndarray:
        """Cells by ``genes``, over all nodes. Padding has no gradient, so it adds nothing."""
        logged, weights = self.cells.logged[:, genes], self.gene_weights[genes].T
        total = np.zeros((len(self.gradients), len(genes)))
        for node, rows in enumerate(self.cells.nodes.T):
            moved = logged[rows].toarray() - self.baseline[genes]
            total += moved * (self.gradients[:, node] @ weights)
        return total
