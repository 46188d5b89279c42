from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.depth import read_depths
from .._anndata.entry import public
from .._anndata.inputs import gene_labels, read_labels
from .._anndata.labelled import read_labelled
from .._anndata.stored import StoredFit
from .._expression.summaries import linear_profiles
from .._expression.values import Values
from .._sccfib.accounting import information_shares
from .._threads import thread_budget


@public
def clusters(
    adata: AnnData,
    key: str = "sccfib",
    *,
    groupby: str | None = None,
    batch_key: str | None = None,
    n_genes: int = 5,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Describe each cluster in a row, so that a technical one shows itself.

    Parameters
    ----------
    key
        The stored result of either method, or any column of labels.
    groupby
        A column to take the clusters from instead, such as your names for them.
    batch_key
        A column of batches. By default the fit's first, if it had one.
    n_genes
        How many genes to list, by bits.
    gene_symbols
        A column of `var` to name the genes by. Mitochondrial genes are those that begin "MT-".

    Returns
    -------
    `n_cells`, mean `confidence`, median `total` and `genes_detected`, `mitochondrial_share`,
    `largest_batch_share` and `top_genes`. What the data cannot give is NaN: `total` needs the
    counts, in `X`, a layer or `.raw`.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.get.clusters(adata)["n_cells"].tolist()
    [327, 164, 109]
    """
    arguments.whole_number("n_genes", n_genes, 0)
    arguments.require("key", key, adata.obs.columns, "adata.obs")
    fit = StoredFit.behind(adata, key)
    if batch_key is None and fit is not None and fit.record.batch_columns:
        batch_key = fit.record.batch_columns[0]
    batches = None if batch_key is None else read_labels(adata, batch_key, "batch_key")
    with thread_budget(n_jobs):
        cells = read_labelled(
            adata, groupby or key, fit, contrast=False, layer=layer, use_raw=use_raw, values=values
        )
        expression, names = cells.source.expression, gene_labels(adata, cells.var, gene_symbols)
        mitochondrial = np.asarray(names.astype(str).str.upper().str.startswith("MT-"))
        share, depths = np.nan, read_depths(adata, cells.source)
        if mitochondrial.any():
            share = linear_profiles(expression, cells.codes)[:, mitochondrial].sum(axis=1)

    confidence = adata.obs.get(f"{key}_confidence", pd.Series(np.nan, adata.obs_names))
    confidence = adata.obs.get(f"{groupby or key}_confidence", confidence)
    by_cluster = pd.DataFrame(
        {
            "confidence": confidence.to_numpy()[expression.rows],
            "total": depths,
            "genes_detected": expression.detected,
            "batch": 0 if batches is None else batches.codes[expression.rows],
        }
    ).groupby(cells.codes)
    largest = by_cluster["batch"].agg(lambda codes: codes.value_counts(normalize=True).max())
    best = np.argsort(-information_shares(cells.summary.shares), axis=1, kind="stable")[:, :n_genes]
    return pd.DataFrame(
        {
            "n_cells": by_cluster.size(),
            "confidence": by_cluster["confidence"].mean(),
            "total": by_cluster["total"].median(),
            "genes_detected": by_cluster["genes_detected"].median(),
            "mitochondrial_share": share,
            "largest_batch_share": np.nan if batches is None else largest,
            "top_genes": [", ".join(names[genes]) if len(best) > 1 else "" for genes in best],
        }
    ).set_axis(pd.Index(cells.names, name=groupby or key))
