from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.entry import public
from .._anndata.features import raw_var
from .._anndata.inputs import gene_labels, warn_of_empty_cells
from .._anndata.source import ChosenMatrix, choose_matrix
from .._anndata.stored import StoredFit
from .._anndata.writing import spread, write_labels
from .._expression.matrix import Expression
from .._expression.values import Values
from .._threads import thread_budget

_MOST_MISSING = 0.5


@public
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
        placed = fit.model.place(expression, places, rejection_rate, device)

    sample, near = fit.model.sample, placed.neighbors.indices
    groups = np.where(placed.strange, -1, grouping.of_leaf[placed.leaves])
    agreeing = grouping.of_leaf[sample.leaves[near]] == groups[:, None]
    confidence = np.where(groups >= 0, (agreeing * sample.confidence[near]).mean(axis=1), 0)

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
    genes, theirs, ours = fit.model.genes, source.var.index, pd.Index(fit.model.genes.names)
    if match_on is not None:
        reference = fit.adata
        # The model can hold genes that only .raw still has.
        tables = [reference.var] + ([] if reference.raw is None else [raw_var(reference)])
        columns = [*dict.fromkeys(name for t in (source.var, query.var, *tables) for name in t)]
        arguments.require("match_on", match_on, columns, "query.var or reference.var")
        pairs = []
        if match_on in source.var or match_on in query.var:
            pairs.append((gene_labels(query, source.var, match_on), ours))
        if known := [
            table[match_on].dropna().astype(object) for table in tables if match_on in table
        ]:
            symbols = pd.concat(known)
            symbols = symbols[~symbols.index.duplicated()].reindex(ours)
            renamed = pd.Index(np.where(symbols.isna(), ours, symbols))
            pairs += [(names, renamed) for names in (theirs, *(pair[0] for pair in pairs))]
        theirs, ours = max(pairs, key=lambda pair: pair[1].isin(pair[0]).sum())
    # A repeated name could be any of its genes, so it counts as missing.
    single = np.flatnonzero(~theirs.duplicated(keep=False))
    found = theirs[single].get_indexer(ours)
    shared = (found >= 0) & ~ours.duplicated(keep=False)
    places = np.flatnonzero(shared[genes.chosen])
    missing = 1 - genes.importance[places].sum() / genes.importance.sum()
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
    expression = replace(expression, target_sum=genes.target_sum * genes.shares[shared].sum())
    return expression.of_genes((np.cumsum(shared) - 1)[genes.chosen[places]]), places
