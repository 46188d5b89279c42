"""Gene attributions of a stored IGCLAPS network."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse

from .._anndata.inputs import read_graph
from .._anndata.stored import Grouping, StoredFit
from .._expression.matrix import Expression
from .._igclaps.first_layer import FirstLayer
from .._igclaps.recipe import Architecture
from .._sparse import as_csr, one_hot, product

if TYPE_CHECKING:
    from .._igclaps.network import Network

Baseline = Literal["mean", "zero"]


@contextmanager
def stored_network(fit: StoredFit, device: str | None) -> Iterator[Network]:
    from .._igclaps.network import Network
    from .._igclaps.runtime import resolve_device, torch_session

    shape = Architecture(
        **{name: np.asarray(v).item() for name, v in fit.model["architecture"].items()}
    )
    on_device = resolve_device(device)
    with torch_session(on_device):
        yield Network.load(shape, fit.model["weights"], on_device)


def contrast_weights(own: np.ndarray, n_groups: int, against: int | None) -> np.ndarray:
    """Each cell's ``own`` group against one other, or against the mean of the others."""
    mine = np.eye(n_groups, dtype=np.float32)[own]
    return mine - (
        (1 - mine) / (n_groups - 1)
        if against is None
        else np.eye(n_groups, dtype=np.float32)[against]
    )


@dataclass(frozen=True)
class Attributions:
    """Everything needed to multiply path gradients back into genes."""

    #: Cells by nodes, indexing ``values``. Node 0 is the cell itself, and -1 is padding.
    nodes: np.ndarray
    gradients: np.ndarray
    values: sparse.csr_matrix
    baseline: np.ndarray
    gene_weights: np.ndarray
    scores: np.ndarray
    baseline_scores: np.ndarray

    def total(self, cells: np.ndarray | list[int], nodes: slice = slice(None)) -> np.ndarray:
        """Each gene's attribution, summed over ``cells`` and over that part of their nodes."""
        rows = self.nodes[cells][:, nodes].ravel()
        gradients = self.gradients[cells][:, nodes].reshape(len(rows), self.gene_weights.shape[1])[
            rows >= 0
        ]
        used, local = np.unique(rows[rows >= 0], return_inverse=True)
        if not len(used):
            return np.zeros(len(self.baseline))
        gradients = one_hot(local).T @ gradients
        moved = product(as_csr(self.values[used].T), gradients) - np.outer(
            self.baseline, gradients.sum(axis=0)
        )
        return (moved * self.gene_weights).sum(axis=1, dtype=float)

    def per_cell(self, genes: np.ndarray) -> np.ndarray:
        """Cells by ``genes``, over all nodes. Padding has no gradient, so it adds nothing."""
        values, weights = self.values[:, genes], self.gene_weights[genes].T
        gradients = self.gradients.reshape(*self.nodes.shape, -1)
        total = np.zeros((len(self.nodes), len(genes)))
        for node, rows in enumerate(self.nodes.T):
            total += (values[rows].toarray() - self.baseline[genes]) * (
                gradients[:, node] @ weights
            )
        return total


def attribute(
    fit: StoredFit,
    network: Network,
    expression: Expression,
    grouping: Grouping,
    cells: np.ndarray,
    against: int | None,
    baseline: Baseline,
) -> Attributions:
    """``expression`` holds the chosen genes of all fitted cells, and ``cells`` index those."""
    from .._igclaps.attribution import Contrast, path_gradients, stars

    rows, layer = expression.rows, FirstLayer(**fit.model["first_layer"])
    nodes = stars(read_graph(fit.adata, fit.adata.uns[fit.key], rows).distances, cells)
    used = np.unique(nodes[nodes >= 0])
    nodes = np.where(nodes >= 0, np.searchsorted(used, nodes), -1)
    values = expression.of_cells(used).load()

    context = np.empty((len(used), 0))
    if len(layer.context_weights):
        context = np.asarray(fit.slot("obsm", f"{fit.key}_context"))[rows[used]]
    origin = fit.projection.mean * np.float32(baseline == "mean")
    fixed = layer.of_context(context)
    contrast = Contrast(
        grouping.of_leaf == np.arange(len(grouping.names))[:, None],
        contrast_weights(grouping.of_cell[rows[cells]], len(grouping.names), against),
    )
    path = path_gradients(
        network,
        nodes,
        layer.of_genes(values) + fixed,
        layer.of_genes(as_csr(origin[None])) + fixed,
        contrast,
    )
    gene_weights = layer.gene_weights.reshape(len(origin), -1)
    return Attributions(
        nodes, path.gradients, values, origin, gene_weights, path.scores, path.baseline_scores
    )


def sample_groups(groups: np.ndarray, limit: int | None) -> np.ndarray:
    """Up to ``limit`` cells of each group, in order. Cells in group -1 are left out."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    return np.sort(
        np.concatenate([shuffled[groups[shuffled] == g][:limit] for g in range(groups.max() + 1)])
    )


def group_attributions(
    fit: StoredFit,
    expression: Expression,
    grouping: Grouping,
    *,
    against: int | None = None,
    baseline: Baseline = "mean",
    max_cells: int | None = 200,
    device: str | None = None,
) -> np.ndarray:
    """Groups by all the fit's genes: the mean over each group's cells."""
    groups = grouping.of_cell[expression.rows]
    means = np.zeros((len(grouping.names), len(fit.model["genes"])))
    cells = sample_groups(groups, max_cells)
    with stored_network(fit, device) as network:
        found = attribute(fit, network, expression, grouping, cells, against, baseline)
    for group, row in enumerate(means):
        own = np.flatnonzero(groups[cells] == group)
        row[fit.model["chosen"]] = found.total(own) / len(own)
    return means
