from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging
from scipy import sparse

from .._anndata import arguments
from .._anndata.inputs import gene_labels, warn_of_empty_cells
from .._anndata.source import ChosenMatrix, choose_matrix
from .._anndata.stored import StoredFit
from .._anndata.writing import spread, write_labels
from .._explanation.gradients import stored_network
from .._explanation.margins import group_logits, stored_totals
from .._expression.matrix import Expression
from .._expression.values import Values
from .._graph.neighbors import NeighborIndex, Neighbors
from .._igclaps.first_layer import FirstLayer
from .._placement import PLACING_NEIGHBORS, are_strange, index_reference, uncorrected
from .._sccfib.fit import merge_new_cells
from .._sparse import as_csr
from .._taxonomy.levels import nearest_leaves
from .._threads import thread_budget

_MOST_MISSING = 0.5


def predict(
    query: AnnData,
    reference: AnnData,
    *,
    key: str = "sccfib",
    groupby: str | None = None,
    match_on: str | None = None,
    rejection_rate: float = 0.085,
    device: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Label new cells with a stored model, without fitting again.

    Each cell is placed on its own, by its genes and its nearest reference cells.

    Parameters
    ----------
    query
        The new cells. Genes may be in another order, and some may be missing.
    reference
        Holds the result. Only its `uns` and `obs` are read, so it can be backed or have no `X`.
    key
        The stored result of either method.
    groupby
        A column of `reference` that renames, merges or recuts the clusters. Its names carry over.
    match_on
        A column of `query.var` that holds the reference's gene names, or else a column of
        `reference.var` that holds the query's.
    rejection_rate
        Leave a cell unassigned if it is further from its nearest reference cells than all but this
        share of the reference's own cells are, allowing for depth. 0 labels every cell.
    key_added
        The column to write. Without it, an existing column of the query is an error.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `query.obs[groupby or key]`, missing where
    unassigned, and the same name with `"_confidence"`.

    Examples
    --------
    >>> cells = scx.datasets.simulate(900, n_types=3)
    >>> reference, query = cells[:600].copy(), cells[600:].copy()
    >>> scx.tl.sccfib(reference)
    >>> scx.tl.predict(query, reference)
    >>> query.obs["sccfib"].nunique()
    3
    """
    started = logging.info("predicting labels")
    arguments.check_target(query, key_added, copy=copy)
    arguments.number("rejection_rate", rejection_rate, "[0, 1)")
    fit = StoredFit.find(reference, key)
    grouping = fit.grouping(groupby)
    column = key_added or grouping.column
    for name in (column, f"{column}_confidence"):
        if key_added is None and name in query.obs:
            raise ValueError(
                f"query.obs[{name!r}] exists. Pass key_added={column!r} "
                "to replace it, or another name."
            )

    with thread_budget(n_jobs):
        source = choose_matrix(query, layer=layer, use_raw=use_raw, values=values)
        expression, places = _match_genes(query, source, fit, match_on)
        warn_of_empty_cells(expression, query.n_obs)
        stored = fit.model["reference"]
        index = index_reference(uncorrected(stored))
        leaves, neighbors, detected = _place(fit, index, expression, places, device)
        strange = are_strange(neighbors, detected, stored, index, rejection_rate)

    groups = np.where(strange, -1, grouping.of_leaf[leaves])
    agreeing = grouping.of_leaf[stored["leaves"][neighbors.indices]] == groups[:, None]
    confidence = np.where(
        groups >= 0, (agreeing * stored["confidence"][neighbors.indices]).mean(axis=1), 0
    )

    query = query.copy() if copy else query
    codes = spread(groups, expression.rows, query.n_obs, -1)
    write_labels(query, column, pd.Categorical.from_codes(codes, grouping.names))
    query.obs[f"{column}_confidence"] = spread(confidence, expression.rows, query.n_obs, np.nan)
    logging.info(
        f"    left {(codes < 0).sum():,} cells unassigned", time=started, deep=f"added {column!r}"
    )
    return query if copy else None


def _match_genes(
    query: AnnData, source: ChosenMatrix, fit: StoredFit, match_on: str | None
) -> tuple[Expression, np.ndarray]:
    """The query's values of the model's chosen genes, and their places among those."""
    model, theirs, ours = fit.model, source.var.index, pd.Index(fit.model["genes"])
    if match_on is not None:
        columns = [*dict.fromkeys([*source.var, *query.var, *fit.adata.var])]
        arguments.require("match_on", match_on, columns, "query.var or reference.var")
        pairs = []
        if match_on in source.var or match_on in query.var:
            pairs.append((gene_labels(query, source.var, match_on), ours))
        if match_on in fit.adata.var:
            renamed = gene_labels(fit.adata, pd.DataFrame(index=ours), match_on)
            pairs += [(names, renamed) for names in (theirs, *(pair[0] for pair in pairs))]
        theirs, ours = max(pairs, key=lambda pair: pair[1].isin(pair[0]).sum())
    # A repeated name could be any of its genes, so it counts as missing.
    single = np.flatnonzero(~theirs.duplicated(keep=False))
    found = theirs[single].get_indexer(ours)
    shared = (found >= 0) & ~ours.duplicated(keep=False)
    places = np.flatnonzero(shared[model["chosen"]])
    missing = 1 - model["gene_importance"][places].sum() / model["gene_importance"].sum()
    if missing > _MOST_MISSING:
        raise ValueError(
            f"The query lacks genes that carry {missing:.0%} of the model's variance; the limit is "
            f"{_MOST_MISSING:.0%}. Its names begin {arguments.listed(theirs[:3])}, and the model's "
            f"{arguments.listed(ours[:3])}. Pass match_on, or cluster the reference on shared "
            "genes."
        )
    # Each cell is scaled over the shared genes, to the total that those had in the reference.
    whole = source.expression
    reading = replace(whole.reading, scale_cells=True)
    expression = Expression.measure(
        whole.matrix, reading, whole.rows, whole.columns[single[found[shared]]]
    )
    if not expression.n_cells:
        raise ValueError(
            "No query cell expresses any of the model's genes. Check match_on and layer."
        )
    expression = replace(
        expression, target_sum=model["target_sum"] * model["gene_shares"][shared].sum()
    )
    return expression.of_genes((np.cumsum(shared) - 1)[model["chosen"][places]]), places


def _place(
    fit: StoredFit,
    index: NeighborIndex,
    expression: Expression,
    places: np.ndarray,
    device: str | None,
) -> tuple[np.ndarray, Neighbors, np.ndarray]:
    """Each cell's leaf, nearest reference cells, and number of chosen genes detected."""
    model, stored, projection = fit.model, fit.model["reference"], fit.projection
    anchors, clusters, width = uncorrected(stored), model["leaf_clusters"], len(model["chosen"])
    # Missing genes are taken at their mean, where they move a cell nowhere.
    filler = np.where(np.isin(np.arange(width), places), 0, projection.mean)
    shift = filler @ projection.loadings
    if fit.method == "sccfib":
        totals, alpha, beta = stored_totals(fit, clusters), fit.params["alpha"], fit.beta
    else:
        layer = FirstLayer(**model["first_layer"])
    by_network = fit.method == "igclaps"

    def per_chunk(chunk: sparse.csr_matrix) -> tuple[np.ndarray, ...]:
        values = as_csr(
            sparse.csr_matrix(
                (chunk.data, places[chunk.indices], chunk.indptr), (chunk.shape[0], width)
            )
        )
        points = projection(values) + shift
        near = index.search(points, PLACING_NEIGHBORS)
        if by_network:
            output = layer.of_genes(values) + layer.of_genes(as_csr(filler[None]))
        else:
            output = merge_new_cells(values, near.edges(len(anchors)), totals, alpha, beta)
        return points, near.indices, near.similarities, output, np.diff(values.indptr)

    points, indices, similarities, output, detected = map(
        np.concatenate, zip(*expression.map(per_chunk), strict=True)
    )
    neighbors = Neighbors(indices, similarities)
    if by_network:
        inputs = output + layer.of_context(model["reference_context"][indices].mean(axis=1))
        with stored_network(fit, device) as network:
            embedding = network.embed(
                inputs, model["reference_inputs"], neighbors.edges(len(anchors))
            )
        leaves = group_logits(fit, embedding, clusters).argmax(axis=1)
    else:
        leaves = nearest_leaves(points, output, anchors, stored["leaves"], clusters)
    return leaves, neighbors, detected / (1 - filler.sum() / projection.mean.sum())
