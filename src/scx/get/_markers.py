from __future__ import annotations

from typing import Literal, cast, get_args

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.inputs import gene_labels
from .._anndata.labelled import Labelled, read_labelled
from .._anndata.rankings import cells_expressing
from .._anndata.stored import StoredFit
from .._embedding.sampling import sample_groups
from .._expression.specificity import RankBy, specificity
from .._expression.summaries import rank_genes, rank_sums
from .._expression.values import Values
from .._igclaps.fit import IgclapsSettings
from .._sccfib.accounting import information_shares
from .._threads import thread_budget

_TESTED_PER_CLUSTER = 500
_ATTRIBUTED_PER_CLUSTER = 200


@public
def markers(
    adata: AnnData,
    key: str = "sccfib",
    *,
    groupby: str | None = None,
    n_genes: int | None = 10,
    rank_by: RankBy | Literal["attribution"] = "specificity",
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Put every measure of each cluster's genes in one table, computed afresh.

    Parameters
    ----------
    key
        The stored result of either method, or any column of labels.
    groupby
        A column to take the clusters from instead, such as your names for them.
    n_genes
        Genes per cluster. `None` keeps all.
    rank_by
        The column that orders each cluster's genes: `"specificity"`, `"bits"`, or for IGCLAPS
        `"attribution"`, which lists genes as :func:`~scx.tl.integrated_gradients` does.
    gene_symbols
        A column of `var` to name the genes by.
    mask_var
        The genes that may be listed. By default, all but those that the clusters' fit masked.

    Returns
    -------
    A row per `cluster` and `gene`: `attribution` (NaN unless the clusters come from IGCLAPS),
    `bits`, `log2_fold_change`, the share of cells `expressing` it and `expressing_elsewhere`, its
    `wilcoxon_rank` on up to 500 cells a cluster, and its `specificity`: the rise of its mean
    log-normalised value over the other clusters', times the square of their log ratio.

    Examples
    --------
    >>> adata = scx.datasets.simulate(600, n_types=3)
    >>> scx.tl.sccfib(adata)
    >>> scx.get.markers(adata, n_genes=2).shape
    (6, 9)
    """
    arguments.whole_number("n_genes", n_genes, 1)
    arguments.one_of("rank_by", rank_by, (*get_args(RankBy), "attribution"))
    fit = StoredFit.behind(adata, key)
    if fit is None:
        arguments.require("key", key, adata.obs.columns, "adata.obs")
    if rank_by == "attribution" and (fit is None or not fit.model.has_network):
        raise ValueError(
            f"rank_by='attribution' needs a network, and key={key!r} is no result of "
            "scx.tl.igclaps. Rank by 'specificity' or 'bits'."
        )
    with thread_budget(n_jobs):
        cells = read_labelled(
            adata,
            groupby or key,
            fit,
            layer=layer,
            use_raw=use_raw,
            values=values,
            mask_var=mask_var,
        )
        attributions = None
        # The network has no score for labels that cut across its leaves.
        if (
            fit is not None
            and fit.model.has_network
            and (rank_by == "attribution" or fit.grouping_if_whole(groupby or key) is not None)
        ):
            attributions = _attributions(fit, cells, groupby, layer, use_raw, values)
        ranks = _wilcoxon_ranks(cells)

    summary = cells.summary
    names = gene_labels(adata, cells.var, gene_symbols)
    expressing, elsewhere = cells_expressing(summary)
    bits, fold_changes = information_shares(summary.shares), summary.fold_changes()
    measures = {
        "attribution": np.full(bits.shape, np.nan) if attributions is None else attributions,
        "bits": bits,
        "log2_fold_change": fold_changes,
        "expressing": expressing,
        "expressing_elsewhere": elsewhere,
        "wilcoxon_rank": ranks,
        "specificity": specificity(summary),
    }
    raised = fold_changes if rank_by == "attribution" else None
    best = rank_genes(measures[rank_by], raised, cells.allowed)
    best = best[:, : cells.allowed.sum()][:, :n_genes]
    return pd.DataFrame(
        {
            "cluster": np.repeat(cells.names, best.shape[1]),
            "gene": names[best.ravel()],
            **{
                name: np.take_along_axis(measure, best, 1).ravel()
                for name, measure in measures.items()
            },
        }
    )


def _attributions(
    fit: StoredFit,
    cells: Labelled,
    groupby: str | None,
    layer: str | None,
    use_raw: bool | None,
    values: Values,
) -> np.ndarray:
    """The network's scores, for the clusters and genes of ``cells``."""
    grouping, genes = fit.grouping(groupby), fit.model.genes
    rows = sample_groups(grouping.of_cell, _ATTRIBUTED_PER_CLUSTER)
    source = fit.read(layer, use_raw, values, only=fit.needed_for(rows))
    chosen = fit.cells_to_explain(source, rows)
    device = cast(IgclapsSettings, fit.record.settings).later_device
    attributions = fit.model.attribute(chosen, grouping.of_leaf, device=device)
    means = attributions.per_group(grouping.of_cell[rows])
    theirs, ours = genes.names, cells.var.index
    if source.slot == cells.source.slot:
        # Names can repeat, and positions cannot.
        theirs = source.expression.columns
        ours = cells.source.expression.columns[cells.source.candidates]
    found = pd.DataFrame(means, grouping.names, theirs[genes.chosen])
    return found.reindex(columns=ours, fill_value=0).reindex(cells.names).to_numpy()


def _wilcoxon_ranks(cells: Labelled) -> np.ndarray:
    sample = sample_groups(cells.codes, _TESTED_PER_CLUSTER)
    genes = np.flatnonzero(cells.source.candidates)
    values = cells.source.expression.of_cells(sample).of_genes(genes).load()
    return 1 + np.argsort(
        np.argsort(-rank_sums(values, cells.codes[sample]), axis=1, kind="stable"), axis=1
    )
