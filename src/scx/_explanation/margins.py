"""One cell's lead over its runner-up, split into parts, for each method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from .._anndata.stored import Grouping, StoredFit
from .._expression.matrix import Expression
from .._placement import PLACING_NEIGHBORS, index_reference
from .._sccfib.accounting import split_margin
from .._sccfib.partition import Totals, join_views
from .._sparse import group_sums, normalize_rows, one_hot
from .gradients import attribute, stored_network


@dataclass(frozen=True)
class CellMargin:
    rival: int
    unit: str
    #: Per chosen gene: through the cell's own values, and through its neighbours'.
    own: np.ndarray
    neighbors: np.ndarray
    #: Parts that belong to no gene: name, and whether the neighbours are their source.
    other: dict[str, tuple[float, bool]]


def stored_totals(fit: StoredFit, of_leaf: np.ndarray) -> Totals:
    """The fitted sums of groups of leaves. Leaves in group -1 are left out."""
    count, alpha = of_leaf.max() + 1, fit.params["alpha"]
    of_leaf = np.where(of_leaf < 0, count, of_leaf)
    labels = of_leaf[fit.model["reference"]["leaves"]]
    genes = one_hot(of_leaf, count + 1).T @ fit.model["gene_sums"].astype(float)
    graph = group_sums(
        normalize_rows(sparse.csr_matrix(fit.model["graph_view"])), labels, count + 1
    )
    sums = np.hstack([alpha * genes, (1 - alpha) * graph])
    return Totals(np.bincount(labels, minlength=count + 1)[:count], sums[:count])


def _runner_up(scores: np.ndarray, own: int, against: int | None) -> int:
    return (
        int(np.argmax(np.where(np.arange(len(scores)) == own, -np.inf, scores)))
        if against is None
        else against
    )


def sccfib_margin(
    fit: StoredFit, expression: Expression, grouping: Grouping, cell: int, against: int | None
) -> CellMargin:
    reference, row = fit.model["reference"], expression.rows[cell]
    own, totals = grouping.of_cell[row], stored_totals(fit, grouping.of_leaf)
    fitted = np.flatnonzero(reference["names"] == fit.adata.obs_names[row])
    if len(fitted) == 1:
        edges = sparse.csr_matrix(fit.model["graph_view"])[fitted]
    else:
        anchors = reference["components"]
        point = np.asarray(fit.slot("obsm", f"X_{fit.key}"))[[row]]
        edges = index_reference(anchors).search(point, PLACING_NEIGHBORS).edges(len(anchors))
    joint = join_views(expression.of_cells(np.array([cell])).load(), edges, fit.params["alpha"])
    if len(fitted) == 1:
        totals.sums[own, joint.indices] -= joint.data
        totals.sizes[own] -= 1
    rival = _runner_up(totals.gains(joint, fit.beta)[0], own, against)
    pair = [own, rival]
    margin = split_margin(
        joint, expression.n_genes, totals.sums[pair], totals.sizes[pair], fit.beta
    )
    other = {"graph": (margin.graph, True), "cluster sizes": (margin.sizes, False)}
    return CellMargin(rival, "bits", margin.genes, np.zeros_like(margin.genes), other)


def group_logits(fit: StoredFit, embedding: np.ndarray, of_leaf: np.ndarray) -> np.ndarray:
    weights = fit.model["weights"]
    logits = embedding @ weights["cluster_head.weight"].T + weights["cluster_head.bias"]
    return np.stack(
        [logsumexp(logits[:, of_leaf == g], axis=1) for g in range(of_leaf.max() + 1)], axis=1
    )


def igclaps_margin(
    fit: StoredFit, expression: Expression, grouping: Grouping, cell: int, against: int | None
) -> CellMargin:
    row = expression.rows[cell]
    logits = group_logits(
        fit, np.asarray(fit.slot("obsm", f"X_{fit.key}"))[[row]], grouping.of_leaf
    )
    rival = _runner_up(logits[0], grouping.of_cell[row], against)
    with stored_network(fit, "cpu") as network:
        found = attribute(fit, network, expression, grouping, np.array([cell]), rival, "mean")
    own, neighbors = found.total([0], slice(1)), found.total([0], slice(1, None))
    return CellMargin(
        rival, "logits", own, neighbors, {"baseline": (float(found.baseline_scores[0]), False)}
    )
