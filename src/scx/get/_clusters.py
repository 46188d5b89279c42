from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.depth import read_depths
from .._anndata.entry import public
from .._anndata.judged import batch_column, listing, read_clusters
from .._anndata.labelled import read_labelled
from .._anndata.origins import fit_behind
from .._anndata.stored import StoredFit
from .._expression.values import Values
from .._threads import thread_budget
from .._verdicts.judging import VERDICTS, judge
from .._verdicts.sums import ClusterSums


@public
def clusters(
    adata: AnnData,
    key: str = "sccfib",
    *,
    groupby: str | None = None,
    batch_key: str | None = None,
    obs_keys: str | Sequence[str] = (),
    n_genes: int = 5,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Say what each cluster is: a population, a stretch of a gradient, or a technical artefact.

    Parameters
    ----------
    key
        The stored result of either method, one of its levels, or any column of labels.
    groupby
        A column to take the clusters from instead, such as your names for them.
    batch_key
        A column of donors or samples. By default the fit's first, if it had one.
    obs_keys
        Numeric or boolean columns of `obs`, such as `"doublet_score"`, to add as means.
    n_genes
        How many of the most specific genes to list.
    gene_symbols
        A column of `var` with the genes' symbols. Mitochondrial genes ("MT-" or "mt-") and those
        of the cell cycle are known by their symbols.
    mask_var
        The genes that may be listed. By default, all but those that the fit masked. Verdicts
        always use all genes.

    Returns
    -------
    A row per cluster. What the data cannot give is NaN.

    `n_cells`, `confidence`
        Its size, and its cells' mean confidence.
    `verdict`, `reason`
        The first that applies of `"doublets"`, `"low quality"`, `"one batch"`, `"cycling"`,
        `"unsupported"`, `"gradient"` and `"distinct"`, and why. See :doc:`/verdicts`.
    `total`, `genes_detected`
        Medians. `total` needs the counts, in `X`, a layer or `.raw`.
    `mitochondrial_share`, `largest_batch_share`
        Of its counts, and of its cells.
    `top_genes`
        Its markers. The `obs_keys` follow, with `obs_` before a name that is already taken.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.get.clusters(adata)[["n_cells", "verdict"]].values.tolist()
    [[327, 'distinct'], [164, 'distinct'], [109, 'distinct']]
    """
    arguments.whole_number("n_genes", n_genes, 0)
    arguments.require("key", key, adata.obs.columns, "adata.obs")
    measures = _read_measures(adata, obs_keys)
    column, named = groupby or key, StoredFit.behind(adata, key)
    fit = fit_behind(adata, column, named)
    batch_key = batch_column(adata, batch_key, named or fit)
    with thread_budget(n_jobs):
        cells = read_labelled(
            adata,
            column,
            named,
            contrast=False,
            summarize=ClusterSums.of,
            layer=layer,
            use_raw=use_raw,
            values=values,
        )
        markers = listing(adata, cells, mask_var).markers(n_genes)
        found = read_clusters(adata, cells, fit, batch_key, gene_symbols)
        (verdicts, reasons), depths = judge(found), read_depths(adata, cells.source)

    expression, largest = cells.source.expression, np.nan
    if batch_key is not None:
        largest = found.batch_counts.max(axis=1) / cells.summary.sizes
    confidence = pd.Series(np.nan, adata.obs_names)
    # A fit's confidence says nothing of groups that cut across its clusters.
    for name in (column,) if fit is None else (key, column):
        confidence = adata.obs.get(f"{name}_confidence", confidence)
    by_cluster = pd.DataFrame(
        {
            "confidence": confidence.to_numpy()[expression.rows],
            "total": depths,
            "genes_detected": expression.detected,
        }
    ).groupby(cells.codes)
    table = pd.DataFrame(
        {
            "n_cells": by_cluster.size(),
            "confidence": by_cluster["confidence"].mean(),
            "verdict": pd.Categorical(verdicts, VERDICTS),
            "reason": reasons,
            "total": by_cluster["total"].median(),
            "genes_detected": by_cluster["genes_detected"].median(),
            "mitochondrial_share": found.mitochondrial_shares,
            "largest_batch_share": largest,
            "top_genes": [", ".join(found.gene_names[genes]) for genes in markers],
        }
    )
    for name, by_cell in measures.items():
        means = pd.Series(by_cell[expression.rows]).groupby(cells.codes).mean()
        table[f"obs_{name}" if name in table else name] = means
    return table.set_axis(pd.Index(cells.names, name=column))


def _read_measures(adata: AnnData, keys: str | Sequence[str]) -> dict[str, np.ndarray]:
    measures = {}
    for key in np.atleast_1d(np.asarray(keys, object)):
        arguments.require("obs_keys", key, adata.obs.columns, "adata.obs")
        if not pd.api.types.is_numeric_dtype(adata.obs[key]):
            raise ValueError(
                f"obs_keys={key!r} holds {adata.obs[key].dtype} values, which have no mean. "
                "Name a column of numbers or booleans."
            )
        measures[key] = adata.obs[key].to_numpy(float, na_value=np.nan)
    return measures
