from __future__ import annotations

from anndata import AnnData
from scanpy import logging

from .._anndata import arguments
from .._anndata.arguments import Mask
from .._anndata.entry import public
from .._anndata.labelled import read_labelled
from .._anndata.rankings import ranking
from .._anndata.stored import StoredFit
from .._expression.values import Values
from .._sccfib.accounting import information_shares
from .._taxonomy.splits import gene_rows
from .._threads import thread_budget


@public
def gene_information(
    adata: AnnData,
    groupby: str = "sccfib",
    *,
    n_splits: int = 0,
    layer: str | None = None,
    use_raw: bool | None = None,
    values: Values = "auto",
    mask_var: Mask = None,
    key_added: str = "gene_information",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rank genes by their exact share of the information that clusters keep, in bits.

    The shares of all genes and clusters add up to I(T; genes). A gene that a cluster expresses
    less than average has a negative share.

    Parameters
    ----------
    groupby
        Any column of labels: scx's, Leiden's or curated ones.
    n_splits
        Also list the genes behind this many splits from the top of a stored merge tree.

    Returns
    -------
    The changed copy if `copy`, otherwise `None`. Sets `uns["gene_information"]` in the layout of
    :func:`scanpy.tl.rank_genes_groups`, with NaN for p-values, the total `"bits"`, and with
    `n_splits` a table of `"splits"` that has ten genes for each side.

    Examples
    --------
    >>> adata = scx.datasets.simulate(300, n_types=3)
    >>> scx.tl.gene_information(adata, "cell_type")
    >>> best = adata.uns["gene_information"]["names"]["type 1"][0]
    >>> adata.var.loc[best, "marker_of"]
    'type 1'
    """
    started = logging.info("computing gene information")
    arguments.check_target(adata, key_added, copy=copy)
    arguments.whole_number("n_splits", n_splits, 0)
    fit = StoredFit.find(adata, groupby, "sccfib") if n_splits else None
    with thread_budget(n_jobs):
        cells = read_labelled(
            adata, groupby, fit, layer=layer, use_raw=use_raw, values=values, mask_var=mask_var
        )
        bits = information_shares(cells.summary.shares)
        columns = cells.source.expression.columns[cells.source.candidates]
        result = ranking(adata, "gene_information", groupby, cells, bits, columns)
        result["bits"] = float(bits.sum())
        if fit is not None:
            splits, grouping = fit.split_genes(cells.source, n_splits, 10), fit.grouping()
            result["splits"] = gene_rows(splits, cells.var.index, grouping.of_leaf, grouping.names)
    adata = adata.copy() if copy else adata
    adata.uns[key_added] = result
    logging.info("    finished", time=started, deep=f"added uns[{key_added!r}]")
    return adata if copy else None
